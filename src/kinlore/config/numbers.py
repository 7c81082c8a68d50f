"""Numbers as people type them and as kinlore prints them: 2e6, 2M, 300k and 1,000,000."""

import contextlib
import re
from decimal import Decimal
from typing import Any

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_COUNT = re.compile(r"([-+]?[0-9]{1,30}(?:\.[0-9]{1,30})?)\s?([kmbg]?)", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?:([,'\u2019\s])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]+)?"
    r"|(\.)[0-9]{3}(?:\.[0-9]{3})+)"
)
# A point may group thousands. Python prints no such last zero, so what kinlore wrote never fits.
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{2}0")


def is_ambiguous(text: str) -> bool:
    return _AMBIGUOUS.fullmatch(text) is not None


def real(value: Any) -> Any:
    """Like the others here, it returns what it cannot read, for the caller to refuse."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return float(value)
    return value


def seconds(value: Any) -> Any:
    """It takes no multiples, since 2m would be meant as minutes."""
    return real(_ungrouped(value)) if isinstance(value, str) else value


def count(value: Any) -> Any:
    """Return an int if it is whole. It is exact, since a seed can be larger than a float holds."""
    if isinstance(value, str) and (match := _COUNT.fullmatch(_ungrouped(value))):
        exact = Decimal(match[1]) * _MULTIPLES[match[2].lower()]
        return int(exact) if exact == int(exact) else float(exact)
    value = real(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _ungrouped(text: str) -> str:
    text = text.strip()
    if is_ambiguous(text):
        raise ValueError(
            f"{text} is ambiguous, since a point may mark decimals or thousands. "
            f"Write {float(text):g} or {text.replace('.', '')}"
        )
    match = _GROUPED.fullmatch(text)
    return text.replace(match[1] or match[2], "") if match else text

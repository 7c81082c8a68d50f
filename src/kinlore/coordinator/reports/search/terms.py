"""One term or range, against one field, as a condition. A wrong value raises ValueError."""

import math
import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import Boolean, ColumnElement, and_, exists, false, func, select, true

from kinlore.base.errors import brief
from kinlore.config import numbers
from kinlore.coordinator.reports.search import words
from kinlore.coordinator.reports.search.fields import Field

Condition = ColumnElement[bool]
_DAY_SECONDS, _MILLISECOND = 24 * 3600, 0.001
_FLAGS = {"true": 1, "false": 0}


class Bound(NamedTuple):
    text: str | None  # None: it is open.
    included: bool


def term(field: Field, written: str, *, wildcards: bool) -> Condition:
    plain = words.unescaped(written)
    if wildcards and written == "*":
        return _of_text(field, lambda value: value.is_not(None))
    if field.kind in ("number", "time") or (field.kind == "any" and _is_number(plain)):
        same = between(field, Bound(plain, True), Bound(plain, True))
        return same | _has_words(field, written, wildcards) if field.kind == "any" else same
    if field.kind == "flag":
        if plain.lower() not in _FLAGS:
            raise ValueError(f"This field is true or false, not {brief(plain)}")
        return field.value == _FLAGS[plain.lower()]
    if field.kind == "any" and plain.lower() in _FLAGS:
        return (field.value == _FLAGS[plain.lower()]) | _has_words(field, written, wildcards)
    return _has_words(field, written, wildcards)


def near(field: Field, written: str, edits: int) -> Condition:
    if field.kind in ("number", "time", "flag"):
        raise ValueError("Only text can be matched fuzzily")
    plain = words.unescaped(written).casefold()
    return _of_text(field, lambda text: func.has_near(text, plain, edits, type_=Boolean))


def between(field: Field, low: Bound, high: Bound) -> Condition:
    if field.kind == "time":
        # A day or a millisecond is a span. Including it takes in all of it, and excluding it none.
        first = -math.inf if low.text is None else _span(low.text)[not low.included]
        last = math.inf if high.text is None else _span(high.text)[high.included]
        return (field.value >= first) & (field.value < last)
    if field.kind == "flag":
        raise ValueError("A field that is true or false has no range")
    if _has_numbers(field, low, high):
        is_number = func.typeof(field.value).in_(["integer", "real"])
        return is_number & _within(field.value, low, high, _number)
    return _of_text(field, lambda text: _within(func.folded(text), low, high, str.casefold))


def is_reversed(field: Field, low: Bound, high: Bound) -> bool:
    if low.text is None or high.text is None:
        return False
    if field.kind == "time":
        return _span(low.text)[0] > _span(high.text)[0]
    if _has_numbers(field, low, high):
        return _number(low.text) > _number(high.text)
    return low.text.casefold() > high.text.casefold()


def _has_numbers(field: Field, *bounds: Bound) -> bool:
    texts = [bound.text for bound in bounds if bound.text is not None]
    return field.kind == "number" or (field.kind == "any" and all(map(_is_number, texts)))


def _within(
    value: ColumnElement[Any], low: Bound, high: Bound, read: Callable[[str], Any]
) -> Condition:
    sides = ((low, operator.ge, operator.gt), (high, operator.le, operator.lt))
    return and_(
        value.is_not(None) if low.text is None else true(),
        *(
            (including if bound.included else excluding)(value, read(bound.text))
            for bound, including, excluding in sides
            if bound.text is not None
        ),
    )


def _has_words(field: Field, written: str, wildcards: bool) -> Condition:
    if not words.unescaped(written).strip():
        return false()
    pattern = words.pattern_of(written, wildcards=wildcards)
    return _of_text(field, lambda text: func.has_words(text, pattern, type_=Boolean))


def _of_text(field: Field, test: Callable[[ColumnElement[Any]], Condition]) -> Condition:
    if field.kind != "tags":
        return test(field.value)
    each = func.json_each(field.value).table_valued("value")
    return exists(select(1).select_from(each).where(test(each.c.value)))


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?", text) is not None


def _number(text: str) -> float:
    number = float(text) if numbers.is_ambiguous(text) else numbers.count(text)
    if isinstance(number, str) or not (_is_number(text) or math.isfinite(number)):
        raise ValueError(f"This field holds numbers, and {brief(text)} is not one")
    return number if abs(number) < 2**63 else float(number)  # SQLite binds no larger integer.


def _span(text: str) -> tuple[float, float]:
    """Return its first second, and that after its last. A time without a zone is UTC."""
    if _is_number(text):
        return float(text) / 1000, float(text) / 1000 + _MILLISECOND
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"This field takes milliseconds or a date such as 2026-03-01, not {brief(text)}"
        ) from None
    start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return start, start + (_DAY_SECONDS if len(text) <= len("2026-03-01") else 1)

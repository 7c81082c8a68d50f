"""Settings as the user types them, in a file or after --set."""

import re
from pathlib import Path
from typing import Any

from kinlore.base.errors import InputError
from kinlore.base.text import read_text
from kinlore.config import numbers, pytorchrl
from kinlore.config.yaml_text import parse_yaml, plain_scalar

MAX_BYTES = 256_000

_USERS_OWN = ("env_kwargs", "wrappers")
_TEXTS = ("description", "info_keys", "share_arguments", "population.metric")


def read_study_file(path: Path) -> Any:
    text = read_text(path, MAX_BYTES)
    try:
        return _parse(text, path)
    except InputError as error:
        problem = error
    # The fault may lie in a Weights & Biases key, which is not used and must not be quoted.
    document = _parse(pytorchrl.without_secret(text), path)
    if isinstance(document, dict) and pytorchrl.is_pytorchrl(document):
        return document
    raise problem


def read_value(key: str, text: str) -> Any:
    """Read what follows `--set KEY=`. The shell took its quotes, and it has no comments."""
    if key == "description" or re.match(r"""(?!\s*[\[{"'])(.*\s)?#""", text):
        return text
    return parse_yaml(text, f"--set {key}", key=key, scalar=_scalar)


def _parse(text: str, path: Path) -> Any:
    try:
        return parse_yaml(text, str(path), scalar=_scalar)
    except InputError as error:
        if all(re.search(indent, text) for indent in (r"(?m)^ *\t\s*\S", r"(?m)^\t* +\S")):
            raise InputError(f"{error} It indents with both tabs and spaces; use one.") from None
        raise


def _scalar(key: str, text: str) -> Any:
    """Leave as text what only the setting's own type can read rightly."""
    value = plain_scalar(text)
    if value is None or key.partition(".")[0] in _USERS_OWN:
        return value
    return text if key in _TEXTS or numbers.is_ambiguous(text) else value

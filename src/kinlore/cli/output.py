"""Printing that the commands share."""

import json
import sys
from collections.abc import Sequence
from typing import Any


def emit(document: Any, text: str, as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else text)


def say(text: str) -> None:
    """Print something that is not the command's result."""
    print(text, file=sys.stderr)


def table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(indent + line for line in lines)

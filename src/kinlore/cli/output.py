"""Printing that the commands share."""

import json
import sys
from typing import Any


def emit(document: Any, text: str, as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else text)


def say(text: str) -> None:
    """Print something that is not the command's result."""
    print(text, file=sys.stderr)

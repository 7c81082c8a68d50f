"""The two ways in which kinlore refuses or fails."""

from collections.abc import Iterable


class KinloreError(Exception):
    """Base of every error that kinlore raises on purpose."""


class InputError(KinloreError, ValueError):
    """The request was wrong, and nothing was written. The command line exits with 2."""


class WorkError(KinloreError, RuntimeError):
    """The work failed; what was done before is kept. The command line exits with 1."""

    def __init__(self, message: str, cause: str = "unknown") -> None:
        super().__init__(message)
        self.cause = cause


def nearest(word: str, known: Iterable[str], cutoff: float = 0.55) -> str | None:
    from rapidfuzz import fuzz, process  # Every process imports this module, and few get here.

    match = process.extractOne(
        word[:200], list(known), scorer=fuzz.ratio, processor=str.lower, score_cutoff=100 * cutoff
    )
    return match[0] if match else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, or nothing if no name is close."""
    match = nearest(word, known)
    return f" Did you mean '{match}'?" if match else ""


def brief(value: object) -> str:
    """Show a user's value in a message without letting it flood the terminal."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def printable(text: str, keep: str = "") -> str:
    """Drop the control codes with which an untrusted host's text could drive a terminal."""
    return "".join(character for character in text if character.isprintable() or character in keep)


def refuse_newer(what: str, found: object, supported: int) -> None:
    if not isinstance(found, int):
        raise InputError(f"{what} has no format version, so kinlore did not write it.")
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this kinlore reads up to {supported}. "
            "Upgrade kinlore to open it."
        )

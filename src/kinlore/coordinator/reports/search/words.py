"""How a term matches text. SQLite calls these for each row, with the term as a bound value."""

import re
from functools import lru_cache

from rapidfuzz.distance import OSA

_LETTER = r"[^\W_]"
_WORD = re.compile(f"{_LETTER}+")
_BEGINS, _ENDS, _GAP = f"(?<!{_LETTER})", f"(?!{_LETTER})", r"[\W_]++"
_PIECE = re.compile(r"\\.|\s+|.", re.DOTALL)


def unescaped(term: str) -> str:
    return re.sub(r"\\(.)", r"\1", term, flags=re.DOTALL)


def pattern_of(term: str, *, wildcards: bool) -> str:
    """Return a regular expression for whole words, in which a space is any gap between two."""
    pieces = _PIECE.findall(term.casefold().strip())
    is_wild = [wildcards and piece in "*?" for piece in pieces]
    runs = [""]  # What lies between the stars.
    for piece, wild, following in zip(pieces, is_wild, [*pieces[1:], "a"], strict=False):
        if wild and piece == "*":
            runs.append("")
        elif piece[-1].isspace():  # A gap must leave the punctuation that the term goes on with.
            runs[-1] += _GAP if following[-1].isalnum() else r"\s++"
        else:
            runs[-1] += _LETTER if wild else re.escape(piece[-1])
    # Each middle run takes the first place that fits and keeps it, so no term can take long.
    middle = "".join(f"(?>{_LETTER}*?{run})" for run in runs[1:-1])
    body = runs[0] + middle + (f"{_LETTER}*{runs[-1]}" if runs[1:] else "")
    begins, ends = (bool(pieces) and (is_wild[end] or pieces[end][-1].isalnum()) for end in (0, -1))
    return _BEGINS * begins + body + _ENDS * ends


def has_words(text: object, pattern: str) -> bool:
    return text is not None and _compiled(pattern).search(str(text).casefold()) is not None


def has_near(text: object, term: str, edits: int) -> bool:
    """Whether a word, or the whole text, is within so many changes or swaps of the term."""
    whole = "" if text is None else str(text).casefold()
    words = {whole, *_WORD.findall(whole)} - {""}
    return any(OSA.distance(word, term, score_cutoff=edits) <= edits for word in words)


def folded(text: object) -> str | None:
    return None if text is None else str(text).casefold()


_compiled = lru_cache(maxsize=512)(re.compile)

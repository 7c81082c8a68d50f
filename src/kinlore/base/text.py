"""Reading a text file, however its editor saved it."""

from pathlib import Path

from kinlore.base.errors import InputError

# What editors and shells write. Among all encodings, a short text in cp1252 is taken for another.
_ENCODINGS = [
    *("utf_8", "cp1252"),
    *("utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"),
]
_END_OF_FILE_MARK = "\x1a"


def read_text(path: Path, max_bytes: int, *, lossy: bool = False) -> str:
    """Return a user's text file with plain newlines. `lossy` suits a log, which mixes encodings."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    text = data.decode(errors="replace")
    # UTF-8 is taken at its word: by its score, the library reads a row of symbols as cp1252.
    if "\0" in text or text.encode() != data:
        import charset_normalizer  # Slow to import, and seldom needed.

        if match := charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best():
            text = str(match)
        elif not lossy:
            raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    text = text.lstrip("\ufeff").rstrip(_END_OF_FILE_MARK)
    return text.replace("\r\n", "\n").replace("\r", "\n")

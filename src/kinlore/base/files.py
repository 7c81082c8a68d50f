"""Reading text however it was saved, and writing files whole or not at all."""

import codecs
import contextlib
import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from kinlore.base.errors import InputError
from kinlore.base.system import sync_folder

# UTF-32 comes first, because its little-endian mark begins like UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_END_OF_FILE_MARK = "\x1a"


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def folder_name(name: str) -> str:
    """Return a name as it is if any system allows it for a folder, else a unique likeness."""
    likeness = re.sub(r"[^\w.-]+", "-", name).strip("-.")
    likeness = likeness.encode()[:120].decode(errors="ignore")
    return name if likeness == name else f"{likeness}~{content_hash(name.encode())[:8]}"


def read_text(path: Path, max_bytes: int) -> str:
    """Return a user's text file with plain newlines, whichever encoding its editor chose."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        text = _decode(data)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.") from None
    text = text.lstrip("\ufeff").rstrip(_END_OF_FILE_MARK)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return data.decode(encoding)
    # Without a mark, the zero bytes of the first character, which is ASCII, give the width.
    if data[:3] == b"\0\0\0":
        return data.decode("utf-32-be")
    if data[1:4] == b"\0\0\0":
        return data.decode("utf-32-le")
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def write_atomically(path: Path, data: bytes, *, sync: bool = True, private: bool = False) -> None:
    with replacing(path, sync=sync, private=private) as file:
        file.write(data)


@contextlib.contextmanager
def replacing(
    path: Path, *, sync: bool = True, private: bool = False, like: os.stat_result | None = None
) -> Iterator[BinaryIO]:
    """Write a file whole or not at all, with the mode of the one that it replaces or is `like`."""
    partial = path.with_name(f".{path.name[:48]}.{secrets.token_hex(4)}.partial")
    with contextlib.suppress(FileNotFoundError):
        like = like or path.stat()
    mode = 0o600 if private or like else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if like and not private:
                copy_access(like, partial)
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if sync:
        sync_folder(path.parent)


def copy_access(source: os.stat_result, target: Path, at_least: int = 0) -> None:
    """Give a file another's mode, with the owner and group that the mode speaks of."""
    mode, found = stat.S_IMODE(source.st_mode), target.stat()
    if found.st_gid != source.st_gid:
        try:
            shutil.chown(target, group=source.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    if found.st_uid != source.st_uid:
        with contextlib.suppress(OSError):  # Only root can give a file away.
            shutil.chown(target, user=source.st_uid)
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        target.chmod(mode | at_least)


def check_output(path: Path) -> None:
    """Refuse a path that cannot be written, before the work that would fill it."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")


def write_output(path: Path, data: bytes) -> None:
    """Write a file that the user asked for."""
    check_output(path)
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device must not be renamed over.
        else:
            write_atomically(path.resolve(), data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None

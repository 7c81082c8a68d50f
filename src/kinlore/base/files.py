"""Naming files, and writing them whole or not at all."""

import contextlib
import filecmp
import hashlib
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from kinlore.base.platform.system import sync_folder
from kinlore.base.platform.windows import once_closed

PACKAGE_ROOT = Path(__file__).parent.parent
_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|(com|lpt)[0-9¹²³])(\.|$)")  # To Windows.


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def folder_name(name: str) -> str:
    """Return a name as it is if a folder may have its characters, else a unique likeness."""
    likeness = re.sub(r"[^\w.-]+", "-", name).strip("-.")
    likeness = likeness.encode()[:120].decode(errors="ignore")
    return name if likeness == name else f"{likeness}~{content_hash(name.encode())[:8]}"


def study_path(parent: Path, study: str, suffix: str = "") -> Path:
    """Return where in `parent` a study's own folder or file is, or is to be made.

    A new one avoids what Windows or macOS would take for a device, or for another study's.
    """
    plain = folder_name(study) + suffix
    likeness = folder_name(study).partition("~")[0].replace(".", "-")
    marked = f"{likeness}~{content_hash(study.encode())[:8]}{suffix}"
    taken = {entry.name for entry in parent.glob("*")}
    is_usable = plain in taken or not (
        _DEVICE.match(plain) or plain.casefold() in map(str.casefold, taken)
    )
    return parent / (plain if is_usable and marked not in taken else marked)


def discard(file: Path) -> None:
    """Remove what is no longer needed. On Windows it stays if another program has it open."""
    with contextlib.suppress(OSError):
        file.unlink()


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
        once_closed(lambda: _replace(partial, path))
    finally:
        discard(partial)
    if sync:
        sync_folder(path.parent)


def _replace(new: Path, old: Path) -> None:
    try:
        new.replace(old)
    except PermissionError as error:
        if not hasattr(error, "winerror") or not old.is_file():
            raise
        if not filecmp.cmp(new, old, shallow=False):
            reason = "The file is read-only, or open in another program"
            raise PermissionError(error.errno, reason, str(old)) from None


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

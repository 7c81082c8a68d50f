"""Naming files, and writing them whole or not at all."""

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

from kinlore.base.platform.system import sync_folder

PACKAGE_ROOT = Path(__file__).parent.parent


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def folder_name(name: str) -> str:
    """Return a name as it is if any system allows it for a folder, else a unique likeness."""
    likeness = re.sub(r"[^\w.-]+", "-", name).strip("-.")
    likeness = likeness.encode()[:120].decode(errors="ignore")
    return name if likeness == name else f"{likeness}~{content_hash(name.encode())[:8]}"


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

"""A database as files, before SQLite opens it."""

import contextlib
import os
import stat
from pathlib import Path

SIDE_FILES = ("-wal", "-shm", "-journal")
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def side_file(database: Path, suffix: str) -> Path:
    return database.with_name(database.name + suffix)


def size_of(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0


def beginning_of(file: Path, count: int) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(count)
    except FileNotFoundError:
        return b""


def create_private(database: Path) -> None:
    """SQLite gives the side files their database's mode."""
    with contextlib.suppress(FileExistsError):
        os.close(os.open(database, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def make_private(path: Path) -> None:
    """A mode that shuts out all but a group was chosen by someone, and stays."""
    with contextlib.suppress(OSError):
        if (mode := path.stat().st_mode) & stat.S_IRWXO:
            path.chmod(mode & ~_OTHERS)


def restrict_side_files(database: Path) -> None:
    denied = _OTHERS & ~database.stat().st_mode
    for file in (side_file(database, suffix) for suffix in SIDE_FILES):
        with contextlib.suppress(OSError):
            if (mode := file.stat().st_mode) & denied:
                file.chmod(mode & ~denied)


def set_foreign_log_aside(database: Path) -> None:
    """Keep SQLite from playing a crashed database's log into the backup that was copied over it.

    A backup is not in WAL mode, and a database says that it is before it starts a log. This process
    must not have the database open: closing any descriptor of a file drops its POSIX locks.
    """
    log = side_file(database, "-wal")
    if size_of(log) and beginning_of(database, 20)[18:] == b"\x01\x01":
        log.replace(side_file(database, "-wal.replaced"))
        side_file(database, "-shm").unlink(missing_ok=True)

"""Locks that the system frees when their process ends, however it ends."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from kinlore.base.errors import InputError

_PATIENCE_SECONDS = 2.0


@contextlib.contextmanager
def holding(path: Path, if_taken: str) -> Iterator[None]:
    try:
        held = FileLock(path).acquire(timeout=_PATIENCE_SECONDS)
    except Timeout:
        raise InputError(if_taken) from None
    with held:
        yield


def is_held(path: Path) -> bool:
    """It writes nothing on POSIX, so it can be asked of a read-only folder."""
    try:
        if sys.platform == "win32":
            FileLock(path).acquire(blocking=False).lock.release()
        else:
            import fcntl

            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (Timeout, BlockingIOError):
        return True
    except OSError:
        return False
    return False

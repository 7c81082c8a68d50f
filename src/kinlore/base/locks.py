"""Locks that the system frees when their process ends, however it ends."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from kinlore.base.errors import InputError

_PATIENCE_SECONDS = 2.0


@contextlib.contextmanager
def holding(path: Path, if_taken: str) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=_PATIENCE_SECONDS)
    except Timeout:
        raise InputError(if_taken) from None
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    with contextlib.suppress(Timeout), FileLock(path).acquire(blocking=False):
        return False
    return True

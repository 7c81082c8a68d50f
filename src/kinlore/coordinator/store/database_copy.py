"""Read a database that may not be written, through a private copy.

Even to read, SQLite writes beside a database in WAL mode, and an older format has to be migrated.
"""

import shutil
import tempfile
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NoReturn

from sqlalchemy import Connection

from kinlore.base.errors import InputError, WorkError
from kinlore.coordinator.store.database import Database
from kinlore.coordinator.store.database_files import beginning_of, create_private, side_file

_TRIES = 20
_LOG_HEADER_BYTES = 32  # They change whenever the log starts over.
_LEAST_AGE_SECONDS, _AGE_PER_SECOND_COPYING = 1.0, 10


class DatabaseCopy(Database):
    """It is taken again when its owner has written, so that a dashboard keeps up."""

    def __init__(self, source: Path) -> None:
        self._source = source
        super().__init__(self._take(), wal=False, shown=source)

    def reading(self) -> AbstractContextManager[Connection]:
        with self._writers:
            if time.monotonic() > self._fresh_until and self._stamp != _stamp_of(self._source):
                old = self._scratch
                self._path = self._take()
                self._engine.dispose()
                old.cleanup()
        return super().reading()

    def writing(self, *, durably: bool = True) -> NoReturn:
        raise read_only_error(self._source.parent)

    def undisturbed(self) -> AbstractContextManager[Connection]:
        return self.reading()

    def close(self) -> None:
        super().close()
        self._scratch.cleanup()

    def _take(self) -> Path:
        started, stamp = time.monotonic(), _stamp_of(self._source)
        scratch = tempfile.TemporaryDirectory(prefix="kinlore-", ignore_cleanup_errors=True)
        copy = Path(scratch.name, self._source.name)
        try:
            if not any(_copy_whole(self._source, copy) for _ in range(_TRIES)):
                raise WorkError(f"{self._source} keeps changing while it is read. Try again.")
            Database(copy, wal=False, shown=self._source).close()
        except BaseException:
            scratch.cleanup()
            raise
        now = time.monotonic()
        self._scratch, self._stamp = scratch, stamp
        self._fresh_until = now + max(_LEAST_AGE_SECONDS, _AGE_PER_SECOND_COPYING * (now - started))
        return copy


def read_only_error(workspace: Path) -> InputError:
    return InputError(
        f"The workspace {workspace} is read-only. To work on it, make a copy with "
        "'kinlore backup', and name that with -w."
    )


def _copy_whole(source: Path, copy: Path) -> bool:
    """Return whether the copy is of one instant.

    Until the log starts over, it holds every page that reached the database during the copying.
    """
    log = side_file(source, "-wal")
    header, stamp = beginning_of(log, _LOG_HEADER_BYTES), _stamp_of(source)
    create_private(copy)
    shutil.copyfile(source, copy)
    for suffix in ("-wal", "-journal"):
        try:
            shutil.copyfile(side_file(source, suffix), side_file(copy, suffix))
        except FileNotFoundError:
            side_file(copy, suffix).unlink(missing_ok=True)
    if header and header == beginning_of(log, _LOG_HEADER_BYTES):
        return True
    return stamp == _stamp_of(source)


def _stamp_of(database: Path) -> list[tuple[int, int, int] | None]:
    stamps: list[tuple[int, int, int] | None] = []
    for suffix in ("", "-wal", "-journal"):
        try:
            found = side_file(database, suffix).stat()
            stamps.append((found.st_ino, found.st_size, found.st_mtime_ns))
        except FileNotFoundError:
            stamps.append(None)
    return stamps

"""A workspace folder: its database, blobs and locks."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from kinlore.base import system
from kinlore.base.errors import InputError
from kinlore.base.files import folder_name
from kinlore.coordinator.blobs import Shelf
from kinlore.coordinator.database import Database
from kinlore.coordinator.tenancy import Tenancy

DATABASE_FILE = "kinlore.db"
_LOCK_PATIENCE_SECONDS = 2.0


class Workspace:
    def __init__(
        self, path: Path, *, create: bool = False, clock: Callable[[], float] = time.time
    ) -> None:
        self.path = path.resolve()
        self.clock = clock
        self.units = self.path / "units"
        self.logs = self.path / "tensorboard"
        if not create and not self.exists(path):
            raise InputError(
                f"There is no workspace in {path}. Start one with 'kinlore train', or name "
                "another folder with -w."
            )
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / "locks").mkdir(exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {path} as a workspace: {error.strerror}.") from None
        # WAL needs shared memory, and SQLite's locks cannot be trusted between machines.
        networked = system.is_network_folder(self.path)
        with contextlib.ExitStack() as opened:
            if networked:
                opened.callback(Tenancy(self.path / "machines").end)
            with FileLock(self.path / "locks" / "open"):  # Changing the journal mode does not wait.
                self.database = Database(self.path / DATABASE_FILE, wal=not networked)
            opened.callback(self.database.close)
            self.close = opened.pop_all().close

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / DATABASE_FILE).is_file()

    def shelf(self, study_id: int) -> Shelf:
        return Shelf(self.path / "blobs" / str(study_id))

    @contextmanager
    def holding(self, study: str) -> Iterator[None]:
        """Hold a study for this process. The system frees it when the process ends, however."""
        lock = self._lock(study)
        try:
            lock.acquire(timeout=_LOCK_PATIENCE_SECONDS)
        except Timeout:
            raise InputError(f"The study '{study}' is being trained by another process.") from None
        try:
            yield
        finally:
            lock.release()

    def is_held(self, study: str) -> bool:
        with contextlib.suppress(Timeout), self._lock(study).acquire(blocking=False):
            return False
        return True

    def _lock(self, study: str) -> FileLock:
        return FileLock(self.path / "locks" / f"{folder_name(study)}.lock")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""A workspace folder: its database, blobs and locks."""

import contextlib
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from filelock import FileLock

from kinlore.base import locks, system
from kinlore.base.errors import InputError
from kinlore.base.files import folder_name
from kinlore.coordinator.blobs import Shelf
from kinlore.coordinator.database import Database
from kinlore.coordinator.tenancy import Tenancy

DATABASE_FILE = "kinlore.db"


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

    def uploads(self, attempt: int) -> Shelf:
        """Where an attempt's files wait until its result is checked."""
        return Shelf(self.path / "uploads" / str(attempt))

    def holding(self, study: str) -> AbstractContextManager[None]:
        taken = f"The study '{study}' is being trained by another process."
        return locks.holding(self._lock(study), taken)

    def is_held(self, study: str) -> bool:
        return locks.is_held(self._lock(study))

    def serving(self) -> AbstractContextManager[None]:
        taken = f"Another process is serving {self.path}."
        return locks.holding(self.path / "locks" / "server", taken)

    def is_served(self) -> bool:
        return locks.is_held(self.path / "locks" / "server")

    def _lock(self, study: str) -> Path:
        return self.path / "locks" / f"{folder_name(study)}.lock"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

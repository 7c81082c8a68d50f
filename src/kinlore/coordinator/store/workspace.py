"""A workspace folder: its database, blobs and locks."""

import contextlib
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from filelock import FileLock

from kinlore.base import locks
from kinlore.base.errors import InputError
from kinlore.base.files import study_path
from kinlore.base.outputs import DATABASE_FILE
from kinlore.base.platform import system
from kinlore.coordinator.store import own_files
from kinlore.coordinator.store.blobs import BlobStore
from kinlore.coordinator.store.database import Database
from kinlore.coordinator.store.database_copy import DatabaseCopy, read_only_error
from kinlore.coordinator.store.database_files import SIDE_FILES, make_private, side_file, size_of
from kinlore.coordinator.store.nfs_lock import Tenancy


class Workspace:
    def __init__(
        self, path: Path, *, create: bool = False, read_only: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:  # fmt: skip
        """One that cannot be written is read-only too. Nothing in its folder is then touched."""
        self.path = path.resolve()
        self.clock = clock
        # Called with a study's id when a worker's result has closed one of its generations.
        self.on_generation: Callable[[int], None] = lambda study_id: None
        self.units = self.path / "units"
        self.logs = self.path / "tensorboard"
        self._locks = self.path / "locks"
        file = self.path / DATABASE_FILE
        with contextlib.ExitStack() as opened:
            try:
                if not create and not self.exists(path):
                    raise InputError(
                        f"There is no workspace in {path}. Start one with 'kinlore train', or name "
                        "another folder with -w."
                    )
                self.read_only = read_only or (file.exists() and not _is_writable(self.path))
                self.database = DatabaseCopy(file) if self.read_only else self._open(opened, create)
            except OSError as error:
                raise InputError(f"Cannot use {path} as a workspace: {_why(error)}") from None
            opened.callback(self.database.close)
            self.close = opened.pop_all().close

    def _open(self, opened: contextlib.ExitStack, to_work: bool) -> Database:
        file = self.path / DATABASE_FILE
        # Looked at twice, since another process may be starting the same workspace.
        left = [] if size_of(file) else own_files.numbered_files(self.path)
        if left and not size_of(file):
            raise InputError(
                f"{self.path} has files such as {left[0]}, but {DATABASE_FILE} is missing or "
                "empty, and a new study would replace them. Use 'kinlore restore', or name another "
                "folder with -w."
            )
        self._locks.mkdir(parents=True, exist_ok=True)
        # WAL needs shared memory, and SQLite's locks cannot be trusted between machines.
        if networked := system.is_network_folder(self.path):
            opened.callback(Tenancy(self.path / "machines").end)
        # A backup that is only looked at stays out of WAL mode, which tells it from a live one.
        wal = False if networked else True if to_work else None
        with FileLock(self._locks / "open"):  # Changing the journal mode does not wait.
            mode = file.stat().st_mode if file.exists() else None
            database = Database(file, wal=wal)
        if mode and mode != file.stat().st_mode:  # It was made private. Units hold its secrets too.
            for study in self.units.glob("*"):
                for unit in own_files.unit_folders(study):
                    make_private(unit)
        return database

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / DATABASE_FILE).is_file()

    def blobs(self, study_id: int) -> BlobStore:
        return BlobStore(self.path / "blobs" / str(study_id))

    def uploads(self, attempt: int) -> BlobStore:
        """Where an attempt's files wait until its result is checked."""
        return BlobStore(self.path / "uploads" / str(attempt))

    def holding(self, study: str) -> AbstractContextManager[None]:
        self.refuse_if_read_only()
        taken = f"The study '{study}' is being trained by another process."
        return locks.holding(self._lock(study), taken)

    def is_held(self, study: str) -> bool:
        return locks.is_held(self._lock(study))

    def serving(self) -> AbstractContextManager[None]:
        self.refuse_if_read_only()
        taken = f"Another process is serving {self.path}."
        return locks.holding(self._locks / "server", taken)

    def is_served(self) -> bool:
        return locks.is_held(self._locks / "server")

    def keeping_blobs(self) -> AbstractContextManager[object]:
        """Keep clean-up from removing any blob, with no wait for those who write."""
        return contextlib.nullcontext() if self.read_only else FileLock(self._locks / "backup")

    def keeps_blobs(self) -> bool:
        return locks.is_held(self._locks / "backup")

    def refuse_if_read_only(self) -> None:
        if self.read_only:
            raise read_only_error(self.path)

    def _lock(self, study: str) -> Path:
        return study_path(self._locks, study, ".lock")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_writable(folder: Path) -> bool:
    database, lock = folder / DATABASE_FILE, folder / "locks" / "open"
    paths = [folder, database, lock.parent, lock, *(side_file(database, s) for s in SIDE_FILES)]
    # Side files come and go, so one counts only if it is there both before and after.
    return not any(p.exists() and not os.access(p, os.W_OK) and p.exists() for p in paths)


def _why(error: OSError) -> str:
    name = Path(error.filename or "").name
    if isinstance(error, PermissionError) and name.startswith(DATABASE_FILE):
        return f"{name} is private. Its owner can share it with chmod, or with a backup."
    return f"{error.strerror}."

"""Put a backup in a workspace's place, and keep what was there."""

import contextlib
import filecmp
import shutil
import stat
import tempfile
import time
from pathlib import Path

from filelock import FileLock

from kinlore.base import locks
from kinlore.base.errors import InputError
from kinlore.base.outputs import DATABASE_FILE
from kinlore.base.platform import system
from kinlore.coordinator.store import own_files
from kinlore.coordinator.store.backup import Report, copy_workspace, make_parents
from kinlore.coordinator.store.database import is_open_elsewhere
from kinlore.coordinator.store.database_files import SIDE_FILES, side_file
from kinlore.coordinator.store.nfs_lock import Tenancy
from kinlore.coordinator.store.workspace import Workspace

_STAGING = ".kinlore-restoring"


def restore(backup: Path, path: Path) -> tuple[Report, Path | None]:
    """Return also the folder that holds what was replaced, which is a workspace itself."""
    if not Workspace.exists(backup):
        raise InputError(f"{backup} is not a backup: it has no {DATABASE_FILE}.")
    backup, path = backup.resolve(), path.resolve()
    if path.is_relative_to(backup):
        raise InputError(f"Cannot restore {backup} into itself. Name the workspace with -w.")
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(Workspace(backup, read_only=True))
        try:
            path.mkdir(stat.S_IMODE(backup.stat().st_mode) | 0o700, parents=True, exist_ok=True)
            (path / "locks").mkdir(exist_ok=True)
            if system.is_network_folder(path):
                stack.callback(Tenancy(path / "machines").end)
            stack.enter_context(FileLock(path / "locks" / "open"))  # Others wait to open it.
        except OSError as error:
            raise InputError(f"Cannot restore into {path}: {error.strerror}.") from None
        _refuse_if_in_use(path)
        staging = path / _STAGING
        shutil.rmtree(staging, ignore_errors=True)  # Left by a restore that was killed.
        staging.mkdir(0o700)
        stack.callback(shutil.rmtree, staging, ignore_errors=True)
        report = copy_workspace(source, staging, spare=path)
        if not report.sound_database:
            raise InputError(f"{backup / DATABASE_FILE} is damaged, so nothing was restored.")
        return report, _swap(staging, path)


def _refuse_if_in_use(path: Path) -> None:
    held = [*(path / "locks").glob("*.lock"), path / "locks" / "server", path / "locks" / "backup"]
    if any(map(locks.is_held, held)) or is_open_elsewhere(path / DATABASE_FILE):
        raise InputError(
            f"Another process is using {path}. Stop its train, serve or dashboard, then restore."
        )


def _swap(staging: Path, path: Path) -> Path | None:
    """The database leaves first and comes last, so a kill never leaves it with another's files."""
    database = path / DATABASE_FILE
    incoming = [file.relative_to(staging) for file in staging.rglob("*") if file.is_file()]
    incoming.sort(key=lambda file: file.name == DATABASE_FILE)
    old = [database, *(side_file(database, suffix) for suffix in SIDE_FILES)]
    old += own_files.numbered_files(path) + own_files.event_files(path)
    old += [path / file for file in incoming if _differ(path / file, staging / file)]
    old = [file for file in dict.fromkeys(old) if file.exists()]
    if database.exists():
        new = staging / DATABASE_FILE
        new.chmod(new.stat().st_mode & (database.stat().st_mode | stat.S_IRWXU))
    aside = None
    if old:
        aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y-%m-%d-"), dir=path))
        for file in old:
            shutil.move(file, make_parents(file.relative_to(path), path, aside))
    for file in incoming:
        shutil.move(staging / file, make_parents(file, staging, path))
        system.sync_folder((path / file).parent)
    return aside


def _differ(old: Path, new: Path) -> bool:
    return old.exists() and not filecmp.cmp(old, new, shallow=False)

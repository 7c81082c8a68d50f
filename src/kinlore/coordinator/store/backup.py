"""Copy a workspace as it is at one instant, while its studies go on."""

import contextlib
import filecmp
import shutil
import sqlite3
import stat
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import Connection, select
from sqlalchemy.exc import DatabaseError

from kinlore.base.errors import InputError, WorkError
from kinlore.base.files import content_hash, copy_access, replacing, write_atomically
from kinlore.base.outputs import DATABASE_FILE, workspace_owning
from kinlore.base.platform.system import sync_folder
from kinlore.coordinator.store import app_store, own_files
from kinlore.coordinator.store.app_store import BoincFolder
from kinlore.coordinator.store.database import Database, driver_of
from kinlore.coordinator.store.database_files import create_private, side_file
from kinlore.coordinator.store.maintenance import blobs_in_use, drop_unused_blobs, needed_blobs
from kinlore.coordinator.store.schema import agents, studies
from kinlore.coordinator.store.study import Study, study_names
from kinlore.coordinator.store.workspace import Workspace

INCOMPLETE_FILE = "INCOMPLETE-BACKUP.txt"
_PARTIAL_DATABASE = f".{DATABASE_FILE}.partial"


@dataclass(slots=True)
class Report:
    studies: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)  # A sentence for each file that was not saved.
    warnings: list[str] = field(default_factory=list)
    sound_database: bool = True


def back_up(workspace: Workspace, target: Path) -> Report:
    """Save all that is sound, and name the rest."""
    target = target.resolve()
    if target.is_relative_to(workspace.path) or workspace_owning(target / "any"):
        raise InputError(f"{target} is inside a workspace. Back up to a folder outside it.")
    with workspace.keeping_blobs():
        running = _study_ids(workspace, state="running")
        marker = _claim(target, workspace.path)
        report = copy_workspace(workspace, target)
        if report.lost:
            write_atomically(marker, "\n".join([*report.lost, ""]).encode())
        else:
            marker.unlink()
    if not workspace.read_only:  # A running study cleans up after its next generation.
        for study_id in (running & _study_ids(workspace)) - _study_ids(workspace, state="running"):
            drop_unused_blobs(workspace, study_id)
    return report


def copy_workspace(workspace: Workspace, target: Path, spare: Path | None = None) -> Report:
    """A file that is missing or damaged is looked for in the workspace `spare` too."""
    partial, database = target / _PARTIAL_DATABASE, target / DATABASE_FILE
    copier = _Copier(workspace, target, spare)
    try:
        _copy_database(workspace, partial)
        # An incomplete backup may be completed, but never replaced by one of another instant.
        if database.exists() and not filecmp.cmp(database, partial, shallow=False):
            raise _exists_error(target)
        copier.copy_files(partial)
        copy_access((workspace.path / DATABASE_FILE).stat(), partial, at_least=0o600)
        # Copied over a crashed workspace, this blanks a journal that SQLite would play back.
        create_private(side_file(database, "-journal"))
        partial.replace(database)  # Last, so that a partial backup is no workspace.
        sync_folder(target)
    finally:
        partial.unlink(missing_ok=True)
    return copier.report


def _claim(target: Path, workspace: Path) -> Path:
    """Mark the folder as an unfinished backup, which the next try may take over."""
    marker = target / INCOMPLETE_FILE
    try:
        is_new = not target.exists()
        if not (is_new or marker.is_file() or (target.is_dir() and not any(target.iterdir()))):
            raise _exists_error(target)
        target.mkdir(parents=True, exist_ok=True)
        if is_new:
            copy_access(workspace.stat(), target, at_least=stat.S_IRWXU)
        with contextlib.suppress(OSError):
            target.chmod(target.stat().st_mode & (workspace.stat().st_mode | ~0o077))
        if not (target / DATABASE_FILE).exists():
            left = own_files.numbered_files(target) + own_files.project_files(target)
            for file in left + own_files.event_files(target):
                file.unlink()
            marker.write_text("This backup did not finish. Run the same command again.\n")
    except OSError as error:
        raise InputError(f"Cannot back up to {target}: {error.strerror}.") from None
    return marker


def _exists_error(target: Path) -> InputError:
    return InputError(f"{target} exists already. Back up to a new or empty folder.")


def _study_ids(workspace: Workspace, **having: str) -> set[int]:
    with contextlib.suppress(InputError), workspace.database.reading() as connection:
        return set(connection.scalars(select(studies.c.id).filter_by(**having)))
    return set()  # The database is damaged, as the report will say.


def _copy_database(workspace: Workspace, copy: Path) -> None:
    for stale in (copy, side_file(copy, "-journal"), side_file(copy, "-wal")):
        stale.unlink(missing_ok=True)
    create_private(copy)
    try:
        with contextlib.closing(sqlite3.connect(copy)) as destination:
            with workspace.database.reading() as connection:
                driver_of(connection).backup(destination)
            destination.execute("PRAGMA journal_mode = delete")
    except (sqlite3.Error, WorkError) as error:
        raise WorkError(f"Cannot copy the database to {copy.parent}. {error}") from None


class _Copier:
    def __init__(self, workspace: Workspace, target: Path, spare: Path | None) -> None:
        self._workspace, self._target, self._spare = workspace, target, spare
        self.report = Report()

    def copy_files(self, database_copy: Path) -> None:
        source = self._workspace.path
        try:
            with (
                contextlib.closing(Database(database_copy, wal=False)) as database,
                database.reading() as connection,
            ):
                if connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() != "ok":
                    raise InputError("The database is damaged.")
                self._copy_what_rows_name(connection)
        except (InputError, DatabaseError):
            self.report.sound_database = False
            self.report.lost.append(f"{source / DATABASE_FILE} is damaged. It is copied as it is.")
            for blobs in own_files.blob_stores_in(source / "blobs"):
                for file in own_files.blobs_in(blobs):
                    self._copy_blob(file)
        others = own_files.project_files(source) + own_files.event_files(source)
        for file in others + own_files.bench_runs(source):
            self._copy_file(file)

    def _copy_what_rows_name(self, connection: Connection) -> None:
        self.report.studies = study_names(connection)
        for name in self.report.studies:
            self._copy_study(Study.by_name(self._workspace, connection, name))
        apps = BoincFolder(self._workspace.path).apps
        for name in sorted(app_store.files_in_use(connection)):
            if not (apps / name).exists():
                self.report.lost.append(f"{apps / name}, a file of a BOINC app, is missing.")

    def _copy_study(self, study: Study) -> None:
        query = select(agents.c.checkpoint, agents.c.name).filter_by(study_id=study.id)
        owners = {row.checkpoint: row.name for row in study.connection.execute(query)}
        in_use = blobs_in_use(study)
        for blob in sorted(needed_blobs(study)):
            if problem := self._copy_blob(file := study.blobs.path / blob):
                what = f"the checkpoint of {owners[blob]}" if blob in owners else "a file"
                sentence = f"{file}, {what} in the study '{study.name}', {problem}."
                if blob in in_use or file.exists():
                    self.report.lost.append(sentence)
                else:
                    advice = "It may be from before keep_checkpoints was set to all."
                    self.report.warnings.append(f"{sentence} {advice}")

    def _copy_blob(self, file: Path) -> str | None:
        """Return what is wrong with it, if it cannot be saved."""
        spares = [self._spare / file.relative_to(self._workspace.path)] if self._spare else []
        problems = []
        for source in (file, *spares):
            try:
                data, access = source.read_bytes(), source.stat()
            except FileNotFoundError:
                problems.append("is missing")
            except OSError as error:
                problems.append(f"cannot be read: {error.strerror}")
            else:
                if content_hash(data) == file.name:
                    with replacing(self._place_for(file), like=access) as copy:
                        copy.write(data)
                    return None
                problems.append("is damaged")
        return problems[0]

    def _copy_file(self, file: Path) -> None:
        try:
            access, source = file.stat(), file.open("rb")
        except FileNotFoundError:
            return  # An app was withdrawn meanwhile, or `train` is starting its log anew.
        except OSError as error:
            self.report.lost.append(f"{file} cannot be read: {error.strerror}.")
            return
        with source, replacing(self._place_for(file), like=access) as copy:
            shutil.copyfileobj(source, copy)

    def _place_for(self, file: Path) -> Path:
        source = self._workspace.path
        return make_parents(file.relative_to(source), source, self._target)


def make_parents(file: Path, source: Path, target: Path) -> Path:
    """Return a relative path's place in `target`, whose new folders get the modes in `source`."""
    for folder in reversed(file.parents):
        if not (target / folder).exists():
            (target / folder).mkdir()
            with contextlib.suppress(FileNotFoundError):
                copy_access((source / folder).stat(), target / folder, at_least=stat.S_IRWXU)
            sync_folder((target / folder).parent)
    return target / file

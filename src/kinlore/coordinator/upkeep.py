"""Keep a workspace small and safe: clean-up, deletion and backup.

Blobs are removed only under the database's write lock. So whoever holds that lock, as a backup
does, finds every blob that the rows name.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, select

from kinlore.base.errors import InputError
from kinlore.base.files import folder_name
from kinlore.coordinator import agent_store, frontier_store
from kinlore.coordinator.app_store import BoincFolder
from kinlore.coordinator.blobs import Shelf
from kinlore.coordinator.schema import agents, attempts, studies, units
from kinlore.coordinator.study import Study, study_names
from kinlore.coordinator.workspace import DATABASE_FILE, Workspace
from kinlore.units.conf import Task

_TASK = TypeAdapter[Task](Task)


def needed_blobs(study: Study) -> set[str]:
    """Return the living and best checkpoints, the frontiers, and the files of the open round."""
    query = select(agents.c.checkpoint).filter_by(study_id=study.id)
    if study.settings.keep_checkpoints == "needed":
        query = query.where(agents.c.generation >= study.row.generation)
    blobs = set(study.connection.scalars(query))
    if best := agent_store.best(study):
        blobs.add(best.checkpoint)
    blobs.update(frontier_store.all_blobs(study))
    for unit in study.round_units():
        blobs.update(_TASK.validate_python(unit.task).inputs())
        blobs.update(unit.manifest["files"].values() if unit.manifest else ())
    # A late result is checked against its unit's inputs.
    unended = select(attempts.c.unit_id).where(_unended(study.workspace))
    for unit in study.connection.execute(select(units).where(units.c.id.in_(unended))):
        if unit.study_id == study.id:
            blobs.update(_TASK.validate_python(unit.task).inputs())
    return blobs - {None}


def drop_unused_blobs(workspace: Workspace, study_id: int) -> None:
    with workspace.database.writing() as connection:
        study = Study.by_id(workspace, connection, study_id)
        study.shelf.keep_only(needed_blobs(study))


def drop_unused_uploads(workspace: Workspace) -> None:
    with workspace.database.writing() as connection:
        expected = connection.scalars(select(attempts.c.id).where(_unended(workspace)))
        kept = set(map(str, expected))
        for folder in workspace.uploads(0).path.parent.glob("*"):
            if folder.name not in kept:
                shutil.rmtree(folder, ignore_errors=True)
        for file in BoincFolder(workspace.path).tasks.glob("[0-9]*"):
            if file.stem not in kept:
                file.unlink(missing_ok=True)


def _unended(workspace: Workspace) -> ColumnElement[bool]:
    late = attempts.c.state.in_(["interrupted", "failed"]) & (
        attempts.c.deadline > workspace.clock()
    )
    return (attempts.c.state == "running") | late


def delete_study(workspace: Workspace, name: str) -> None:
    with workspace.database.reading() as connection:
        study = Study.by_name(workspace, connection, name)
    study_id = study.id
    if study.row.served and study.row.state == "running" and workspace.is_served():
        raise InputError(f"The study '{name}' is being served. Pause or cancel it first.")
    with workspace.holding(name):
        with workspace.database.writing() as connection:
            connection.execute(studies.delete().filter_by(id=study_id))
        with workspace.database.writing() as connection:
            # Every shelf without a study goes, in case an earlier deletion was killed here.
            kept = {
                workspace.shelf(other).path for other in connection.scalars(select(studies.c.id))
            }
            shelves = set(workspace.shelf(study_id).path.parent.glob("*")) - kept
            own = [home / folder_name(name) for home in (workspace.units, workspace.logs)]
            for folder in (*shelves, *own):
                shutil.rmtree(folder, ignore_errors=True)
    drop_unused_uploads(workspace)
    workspace.database.run_alone("VACUUM")
    workspace.database.run_alone("PRAGMA wal_checkpoint(TRUNCATE)")


def back_up(workspace: Workspace, target: Path) -> list[str]:
    """Copy the workspace as it is at one instant, and return the names of its studies."""
    target = target.resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists already. Back up to a new or empty folder.")
    if target.is_relative_to(workspace.path):
        raise InputError(f"{target} is inside the workspace. Back up to a folder outside it.")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target) as scratch:
        copy = Path(scratch, DATABASE_FILE)
        with workspace.database.writing() as connection:
            names = study_names(connection)
            source = sqlite3.connect(workspace.path / DATABASE_FILE)
            with closing(source), closing(sqlite3.connect(copy)) as destination:
                source.backup(destination)
                destination.execute("PRAGMA journal_mode = delete")
            for name in names:
                _copy_blobs(Study.by_name(workspace, connection, name), target)
        if (boinc := BoincFolder(workspace.path).path).is_dir():
            passing = shutil.ignore_patterns("tasks", ".partial-*")
            shutil.copytree(boinc, target / boinc.name, ignore=passing)
        if workspace.logs.is_dir():
            shutil.copytree(workspace.logs, target / workspace.logs.name)
        copy.replace(target / DATABASE_FILE)  # Last, so that a partial backup is no workspace.
    return names


def _copy_blobs(study: Study, target: Path) -> None:
    shelf = Shelf(target / study.shelf.path.relative_to(study.workspace.path))
    for blob in needed_blobs(study):
        if (study.shelf.path / blob).exists():  # Older ones may predate keep_checkpoints: all.
            shelf.put(study.shelf.get(blob))

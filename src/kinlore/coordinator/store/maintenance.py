"""Keep a workspace small: clean-up and deletion.

Blobs are removed only under the database's write lock, and never during a backup. So whoever holds
that lock, or makes a backup, finds every blob that the rows name.
"""

import shutil

from sqlalchemy import ColumnElement, select

from kinlore.base.errors import InputError
from kinlore.base.files import discard, study_path
from kinlore.coordinator.store import agent_store, frontier_store, learner_store, own_files
from kinlore.coordinator.store.schema import agents, attempts, studies, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace


def needed_blobs(study: Study) -> set[str]:
    blobs = blobs_in_use(study)
    if study.settings.keep_checkpoints == "all":
        query = select(agents.c.checkpoint).filter_by(study_id=study.id)
        blobs.update(filter(None, study.connection.scalars(query)))
    return blobs


def blobs_in_use(study: Study) -> set[str]:
    """Return the living and best checkpoints, the frontiers, and the files of untaken units."""
    execute, own = study.connection.scalars, units.c.study_id == study.id
    kept = {study.row.best_agent_id, study.row.common_start_id}
    kept.update(id_ for one in learner_store.of(study) for id_ in (one.agent_id, one.follows))
    living = (agents.c.study_id == study.id) & (agents.c.generation >= study.row.generation)
    blobs = set(execute(select(agents.c.checkpoint).where(living | agents.c.id.in_(kept))))
    for agent in agent_store.unranked(study):
        blobs.update(each[end] for each in agent.slices or () for end in ("base", "checkpoint"))
    blobs.update(frontier_store.all_blobs(study))
    untaken = own & (units.c.round == study.row.round)
    for manifest in execute(select(units.c.manifest).where(untaken, units.c.state == "done")):
        blobs.update(manifest["files"].values())
    # A late result is checked against its unit's inputs.
    late = units.c.id.in_(select(attempts.c.unit_id).where(_unended(study.workspace)))
    inputs = select(units.c.inputs).distinct()
    for named in (*execute(inputs.where(untaken)), *execute(inputs.where(late, own))):
        blobs.update(named)
    return blobs - {None}


def drop_unused_blobs(workspace: Workspace, study_id: int, most: int | None = None) -> None:
    """With `most`, the rest wait for the next time, so that no host waits long for the lock."""
    files = own_files.blobs_in(workspace.blobs(study_id).path)
    with workspace.database.writing() as connection:
        if not workspace.keeps_blobs():
            needed = needed_blobs(Study.by_id(workspace, connection, study_id))
            for file in [file for file in files if file.name not in needed][:most]:
                discard(file)


def drop_unused_uploads(workspace: Workspace) -> None:
    with workspace.database.writing() as connection:
        expected = connection.scalars(select(attempts.c.id).where(_unended(workspace)))
        kept = set(map(str, expected))
        for blobs in own_files.blob_stores_in(workspace.uploads(0).path.parent):
            if blobs.name not in kept:
                own_files.remove(own_files.blobs_in(blobs), blobs)
        for file in own_files.task_files(workspace.path):
            if file.name.lstrip(".").partition(".")[0] not in kept:
                discard(file)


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
    with workspace.holding(name), workspace.keeping_blobs():  # It waits for a backup to end.
        with workspace.database.writing() as connection:
            connection.execute(studies.delete().filter_by(id=study_id))
        with workspace.database.writing() as connection:
            # Every blob store without a study goes, in case an earlier deletion was killed here.
            kept = {workspace.blobs(id_).path for id_ in connection.scalars(select(studies.c.id))}
            own = workspace.blobs(study_id).path
            for blobs in {own, *own_files.blob_stores_in(own.parent)} - kept:
                own_files.remove(own_files.blobs_in(blobs), blobs)
        unit_folders, logs = study_path(workspace.units, name), study_path(workspace.logs, name)
        for folder in own_files.unit_folders(unit_folders):
            shutil.rmtree(folder, ignore_errors=True)
        own_files.remove([], unit_folders)
        own_files.remove([logs / own_files.EVENTS_FILE], logs)
    drop_unused_uploads(workspace)
    workspace.database.run_alone("VACUUM")
    workspace.database.checkpoint()

"""What the passing of time does to served studies: leases run out, and rounds close."""

from sqlalchemy import Connection, bindparam, func, select

from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.dispatch.transitioner import Attempt
from kinlore.coordinator.schedules.registry import advance, schedule_of
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.maintenance import drop_unused_blobs, drop_unused_uploads
from kinlore.coordinator.store.schema import attempts, studies, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace

_SERVED = select(studies).filter_by(served=True, state="running")
_EXPIRED = Prepared(
    select(attempts.c.id).where(
        attempts.c.state == "running", attempts.c.deadline <= bindparam("now")
    )
)


def reopen(workspace: Workspace) -> None:
    """The time for which no server ran counts against no host, and for no study."""
    now = workspace.clock()
    with workspace.database.writing() as connection:
        for study in _served(workspace, connection):
            own = attempts.c.unit_id.in_(select(units.c.id).filter_by(study_id=study.id))
            leases = attempts.update().where(attempts.c.state == "running", own)
            later = func.max(attempts.c.deadline, now + transitioner.patience(study.settings))
            connection.execute(leases.values(deadline=later))
            study.update(active_at=now, round_closes_at=None)
    drop_unused_uploads(workspace)


def tick(workspace: Workspace) -> None:
    """Call about once a second."""
    now = workspace.clock()
    with workspace.database.writing(durably=False) as connection:
        is_due = _EXPIRED.first(connection, now=now) is not None
        for study in _served(workspace, connection):
            study.count_time()
            schedule = schedule_of(study.row, study.settings)
            if study.is_out_of_time or schedule.is_due(study):
                advance(study)
            if study.row.round_closes_at is None and (closes_at := schedule.closes_at(study)):
                study.update(round_closes_at=closes_at)
            is_due |= _is_closing(study, now)
    if not is_due:
        return
    with workspace.database.writing() as connection:
        before = {study.id: study.row.generation for study in _served(workspace, connection)}
        for (attempt,) in _EXPIRED.all(connection, now=now):
            transitioner.expire(Attempt.load(workspace, connection, attempt))
            workspace.uploads(attempt).remove()
        after = _served(workspace, connection)
        for study in after:
            if _is_closing(study, now):
                own = units.update().filter_by(study_id=study.id, shared=True)
                stragglers = own.where(units.c.state.in_(["waiting", "running"]))
                connection.execute(stragglers.values(state="missed"))
                study.update(round_closes_at=None)
                advance(study)
    for study in after:
        if study.row.generation > before[study.id]:
            drop_unused_blobs(workspace, study.id)


def _served(workspace: Workspace, connection: Connection) -> list[Study]:
    return [Study(workspace, connection, row) for row in connection.execute(_SERVED).all()]


def _is_closing(study: Study, now: float) -> bool:
    return study.row.round_closes_at is not None and now >= study.row.round_closes_at

"""What the passing of time does to served studies: leases run out, and rounds close."""

import math

from sqlalchemy import Connection, bindparam, func, literal_column, select

from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.dispatch.transitioner import Attempt
from kinlore.coordinator.schedules.rounds import advance
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.maintenance import drop_unused_blobs, drop_unused_uploads
from kinlore.coordinator.store.schema import attempts, studies, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace

_QUORUM = 0.8
# The rest get this long, or this part of the round's length so far, to finish.
_LEAST_GRACE_SECONDS, _GRACE_SHARE = 5.0, 0.1

_OPEN = units.c.state.in_([literal_column("'waiting'"), literal_column("'running'")])
_SERVED = select(studies).filter_by(served=True, state="running")
_EXPIRED = Prepared(
    select(attempts.c.id).where(
        attempts.c.state == "running", attempts.c.deadline <= bindparam("now")
    )
)
_SHARED = (
    select(func.count()).select_from(units).filter_by(study_id=bindparam("study_id"), shared=True)
)
_STILL_OPEN = Prepared(_SHARED.where(_OPEN))
_NEVER_LEASED = Prepared(_SHARED.filter_by(state="waiting", slice=0, leased=False))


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
            _plan_closing(study)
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
                stragglers = units.update().filter_by(study_id=study.id, shared=True).where(_OPEN)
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


def _plan_closing(study: Study) -> None:
    row, now = study.row, study.workspace.clock()
    if row.phase not in ("scout", "learn") or row.round_closes_at is not None:
        return
    # The last round waits for all, so that the study spends its budget.
    is_last = row.phase == "learn" or study.settings.only_scouts
    is_last &= study.open_generation >= study.settings.population.generations
    if not is_last and _has_quorum(study):
        grace = max(_LEAST_GRACE_SECONDS, _GRACE_SHARE * (now - row.round_began_at))
        study.update(round_closes_at=now + grace)


def _has_quorum(study: Study) -> bool:
    """Whether every unit has been leased, and about four in five have ended."""
    connection, total = study.connection, study.row.round_units
    still_open = _STILL_OPEN.scalar(connection, study_id=study.id)
    most_have_ended = total - still_open >= math.floor(_QUORUM * total + 0.5)
    return most_have_ended and not _NEVER_LEASED.scalar(connection, study_id=study.id)

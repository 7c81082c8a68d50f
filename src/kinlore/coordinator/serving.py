"""What the passing of time does to served studies: leases run out, and rounds close."""

import math

from sqlalchemy import Connection, func, select

from kinlore.coordinator import endings
from kinlore.coordinator.endings import Attempt
from kinlore.coordinator.rounds import advance
from kinlore.coordinator.schema import attempts, studies, units
from kinlore.coordinator.study import Study
from kinlore.coordinator.upkeep import drop_unused_blobs, drop_unused_uploads
from kinlore.coordinator.workspace import Workspace

_QUORUM = 0.8
# The rest get this long, or this part of the round's length so far, to finish.
_LEAST_GRACE_SECONDS, _GRACE_SHARE = 5.0, 0.1
_OPEN = units.c.state.in_(["waiting", "running"])


def reopen(workspace: Workspace) -> None:
    """The time for which no server ran counts against no host, and for no study."""
    now = workspace.clock()
    with workspace.database.writing() as connection:
        for study in _served(workspace, connection):
            own = attempts.c.unit_id.in_(select(units.c.id).filter_by(study_id=study.id))
            leases = attempts.update().where(attempts.c.state == "running", own)
            later = func.max(attempts.c.deadline, now + endings.patience(study.settings))
            connection.execute(leases.values(deadline=later))
            study.update(active_at=now, round_closes_at=None)
    drop_unused_uploads(workspace)


def tick(workspace: Workspace) -> None:
    """Call about once a second."""
    with workspace.database.writing() as connection:
        before = {study.id: study.row.generation for study in _served(workspace, connection)}
        over = (attempts.c.state == "running") & (attempts.c.deadline <= workspace.clock())
        for attempt in connection.scalars(select(attempts.c.id).where(over)).all():
            endings.expire(Attempt.load(workspace, connection, attempt))
            workspace.uploads(attempt).remove()
        studies_now = _served(workspace, connection)
        for study in studies_now:
            study.count_time()
            _close_if_due(study)
    for study in studies_now:
        if study.row.generation > before[study.id]:
            drop_unused_blobs(workspace, study.id)


def _served(workspace: Workspace, connection: Connection) -> list[Study]:
    query = select(studies).filter_by(served=True, state="running")
    return [Study(workspace, connection, row) for row in connection.execute(query).all()]


def _close_if_due(study: Study) -> None:
    row, now = study.row, study.workspace.clock()
    # The last round waits for all, so that the study spends its budget.
    is_last = row.phase == "learn" or study.settings.only_scouts
    is_last &= study.open_generation >= study.settings.population.generations
    if row.phase not in ("scout", "learn") or is_last:
        return
    shared = (units.c.study_id == study.id) & units.c.shared
    if row.round_closes_at is None:
        if _has_quorum(study):
            grace = max(_LEAST_GRACE_SECONDS, _GRACE_SHARE * (now - row.round_began_at))
            study.update(round_closes_at=now + grace)
    elif now >= row.round_closes_at:
        study.connection.execute(units.update().where(shared, _OPEN).values(state="missed"))
        advance(study)


def _has_quorum(study: Study) -> bool:
    """Whether every unit has been leased, and about four in five have ended."""
    count = select(func.count()).select_from(units).filter_by(study_id=study.id, shared=True)
    first_slices = count.filter_by(slice=0)
    if study.connection.scalar(first_slices.filter_by(state="waiting", leased=False)):
        return False
    total = study.connection.execute(first_slices.filter_by(round=study.row.round)).scalar_one()
    still_open = study.connection.execute(count.where(_OPEN)).scalar_one()
    return total - still_open >= math.floor(_QUORUM * total + 0.5)

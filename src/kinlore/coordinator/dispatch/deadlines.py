"""What the passing of time does to served studies: leases run out, and rankings stop waiting."""

from sqlalchemy import Connection, bindparam, func, select

from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.dispatch.transitioner import Attempt
from kinlore.coordinator.schedules.registry import advance, settle
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.maintenance import drop_unused_uploads
from kinlore.coordinator.store.schema import attempts, studies, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace

_MOST_EXPIRED = 50  # For one tick.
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
            study.update(active_at=now)
            settle(study)
    drop_unused_uploads(workspace)


def tick(workspace: Workspace) -> None:
    """Call about once a second."""
    now = workspace.clock()
    with workspace.database.writing(durably=False) as connection:
        for study in _served(workspace, connection):
            study.count_time()
            advance(study)
        expired = _EXPIRED.all(connection, now=now)
    # Each in a transaction of its own, since thousands may fall silent at once.
    for (attempt,) in expired[:_MOST_EXPIRED]:
        with workspace.database.writing(durably=False) as connection:
            own = Attempt.load(workspace, connection, attempt)
            if own.row.state == "running" and own.row.deadline <= now:
                transitioner.expire(own)
                workspace.uploads(attempt).remove()


def _served(workspace: Workspace, connection: Connection) -> list[Study]:
    return [Study(workspace, connection, row) for row in connection.execute(_SERVED).all()]

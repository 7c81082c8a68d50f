"""The schedules, and the loop that moves a study on whenever there is something to do."""

from typing import Any, Protocol

from sqlalchemy import Row, bindparam, literal_column, select

from kinlore.base.errors import WorkError
from kinlore.config.settings import Settings
from kinlore.coordinator.schedules import (
    asynchronous,
    design,
    handover,
    learner_recovery,
    round_recovery,
    supervised,
    synchronous,
)
from kinlore.coordinator.store.blobs import LostBlob
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import units
from kinlore.coordinator.store.study import Study

_OPEN = (units.c.study_id == bindparam("study_id")) & units.c.state.in_(
    [literal_column(f"'{state}'") for state in ("waiting", "running", "failed")]
)
_ANY_OPEN = Prepared(select(units.c.id).where(_OPEN).limit(1))


class Schedule(Protocol):
    def suits(self, study: Row[Any], settings: Settings) -> bool: ...

    def is_due(self, study: Study) -> bool:
        """Whether `next_round` has something to do even though units are open."""

    def next_round(self, study: Study) -> None:
        """Take the round's results. Then add the next round's units, or end the study."""

    def take_late(self, study: Study, unit: Row[Any], result: Any, attempt: int) -> None:
        """Use what can be used of a result whose unit no longer needs it."""


# A study follows the first that suits it.
SCHEDULES: tuple[Schedule, ...] = (
    supervised.Supervised(),
    design.ServedDesign(),
    design.Design(),
    asynchronous.Asynchronous(),
    synchronous.Synchronous(),
)


def schedule_of(study: Row[Any], settings: Settings) -> Schedule:
    return next(schedule for schedule in SCHEDULES if schedule.suits(study, settings))


def advance(study: Study) -> None:
    while study.row.state == "running" and (schedule := _if_due(study)):
        try:
            with study.connection.begin_nested():
                schedule.next_round(study)
        except WorkError as error:  # The round was undone, so it can be tried again.
            study.update(error=None)  # This also reads the row as it is now.
            is_mended = isinstance(error, LostBlob) and _recover(study)
            if not is_mended and study.row.state == "running":
                study.update(state="failed", error=str(error))


def go_on_after_loss(study: Study) -> None:
    settle(study)
    _recover(study)
    advance(study)


def settle(study: Study) -> None:
    """A study that has come to a server leaves its rounds before anything else is done to it."""
    is_served = isinstance(schedule_of(study.row, study.settings), asynchronous.Asynchronous)
    if is_served and not study.row.asynchronous:
        handover.leave_rounds(study)


def _if_due(study: Study) -> Schedule | None:
    schedule = schedule_of(study.row, study.settings)
    is_over = not study.row.asynchronous and not _ANY_OPEN.first(
        study.connection, study_id=study.id
    )
    return schedule if is_over or schedule.is_due(study) else None


def _recover(study: Study) -> bool:
    by_learners = study.row.asynchronous and study.row.phase not in ("new", "survey")
    kind = learner_recovery.LearnerRecovery if by_learners else round_recovery.RoundRecovery
    return kind(study).recover()

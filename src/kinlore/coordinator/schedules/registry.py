"""The schedules, and the loop that moves a study on whenever its round's units are all done."""

from typing import Any, Protocol

from sqlalchemy import Row, bindparam, func, literal_column, select

from kinlore.base.errors import WorkError
from kinlore.config.settings import Settings
from kinlore.coordinator.schedules import design, quorum, recovery, supervised, synchronous
from kinlore.coordinator.store.blobs import LostBlob
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import units
from kinlore.coordinator.store.study import Study

_OPEN = (units.c.study_id == bindparam("study_id")) & units.c.state.in_(
    [literal_column(f"'{state}'") for state in ("waiting", "running", "failed")]
)
_ANY_OPEN = Prepared(select(units.c.id).where(_OPEN).limit(1))
_OPEN_UNITS = Prepared(select(func.count()).where(_OPEN))


class Schedule(Protocol):
    copies_and_slices: bool  # Whether a slow unit is copied to idle hosts, and a long one is cut.

    def suits(self, study: Row[Any], settings: Settings) -> bool: ...

    def is_due(self, study: Study) -> bool:
        """Whether `next_round` has something to do even though units are open."""

    def next_round(self, study: Study) -> None:
        """Take the round's results. Then add the next round's units, or end the study."""

    def closes_at(self, study: Study) -> float | None:
        """Return when the open round ends without its stragglers, once that is known."""

    def take_late(self, study: Study, unit: Row[Any], result: Any, attempt: int) -> None:
        """Use what can be used of a result whose unit no longer needs it."""


# A study follows the first that suits it.
SCHEDULES: tuple[Schedule, ...] = (
    supervised.Supervised(),
    design.ServedDesign(),
    design.Design(),
    quorum.Quorum(),
    synchronous.Synchronous(),
)


def schedule_of(study: Row[Any], settings: Settings) -> Schedule:
    return next(schedule for schedule in SCHEDULES if schedule.suits(study, settings))


def advance(study: Study) -> None:
    schedule = schedule_of(study.row, study.settings)
    while study.row.state == "running" and (
        not _ANY_OPEN.first(study.connection, study_id=study.id) or schedule.is_due(study)
    ):
        try:
            with study.connection.begin_nested():
                schedule.next_round(study)
                study.update(round_units=_OPEN_UNITS.scalar(study.connection, study_id=study.id))
        except WorkError as error:  # The round was undone, so it can be tried again.
            study.update(error=None)  # This also reads the row as it is now.
            is_mended = isinstance(error, LostBlob) and recovery.recover(study)
            if not is_mended and study.row.state == "running":
                study.update(state="failed", error=str(error))


def go_on_after_loss(study: Study) -> None:
    recovery.recover(study)
    advance(study)

"""The schedule of a served study: a round closes soon after most of its units have ended."""

import math
from typing import Any

from sqlalchemy import Row, bindparam, func, literal_column, select

from kinlore.config.settings import Settings
from kinlore.coordinator.schedules.synchronous import Synchronous
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import units
from kinlore.coordinator.store.study import Study

_QUORUM = 0.8
# The rest get this long, or this part of the round's length so far, to finish.
_LEAST_GRACE_SECONDS, _GRACE_SHARE = 5.0, 0.1

_OPEN = units.c.state.in_([literal_column("'waiting'"), literal_column("'running'")])
_SHARED = (
    select(func.count()).select_from(units).filter_by(study_id=bindparam("study_id"), shared=True)
)
_STILL_OPEN = Prepared(_SHARED.where(_OPEN))
_NEVER_LEASED = Prepared(_SHARED.filter_by(state="waiting", slice=0, leased=False))


class Quorum(Synchronous):
    copies_and_slices = True

    def suits(self, study: Row[Any], settings: Settings) -> bool:
        return study.served

    def closes_at(self, study: Study) -> float | None:
        row, now = study.row, study.workspace.clock()
        # The last round waits for all, so that the study spends its budget.
        is_last = row.phase == "learn" or study.settings.only_scouts
        is_last &= study.open_generation >= study.settings.population.generations
        if row.phase not in ("scout", "learn") or is_last or not _has_quorum(study):
            return None
        return now + max(_LEAST_GRACE_SECONDS, _GRACE_SHARE * (now - row.round_began_at))


def _has_quorum(study: Study) -> bool:
    """Whether every unit has been leased, and about four in five have ended."""
    connection, total = study.connection, study.row.round_units
    still_open = _STILL_OPEN.scalar(connection, study_id=study.id)
    most_have_ended = total - still_open >= math.floor(_QUORUM * total + 0.5)
    return most_have_ended and not _NEVER_LEASED.scalar(connection, study_id=study.id)

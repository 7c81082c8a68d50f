"""The schedule of a study of supervised models, which has one round."""

from typing import Any

from sqlalchemy import Row

from kinlore.config.settings import Settings
from kinlore.coordinator.schedules.synchronous import Synchronous
from kinlore.coordinator.store.study import FIT_PHASE, Study


class Supervised(Synchronous):
    def suits(self, study: Row[Any], settings: Settings) -> bool:
        return study.phase == FIT_PHASE

    def next_round(self, study: Study) -> None:
        study.update(state="done")

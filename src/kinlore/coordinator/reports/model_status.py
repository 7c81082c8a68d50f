"""How each model of a supervised study stands."""

from typing import Any

from sqlalchemy import Row, select

from kinlore.config.record import Record
from kinlore.coordinator.store.schema import attempts
from kinlore.coordinator.store.study import FIT_PHASE, Study


class ModelStatus(Record):
    name: str
    state: str  # waiting, running, done or failed
    parameters: int
    bytes: int
    loss: float | None = None  # On the validation data, if there is any.
    training_loss: float | None = None  # The mean over its last epoch.
    accuracy: float | None = None
    seconds: float | None = None
    cause: str | None = None
    error: str | None = None


def read_models(study: Study) -> list[ModelStatus]:
    return (
        [_status(study, unit) for unit in study.round_units()]
        if study.row.phase == FIT_PHASE
        else []
    )


def _status(study: Study, unit: Row[Any]) -> ModelStatus:
    task, failure = unit.task, {}
    if unit.state == "stopped":
        query = select(attempts.c.cause, attempts.c.message.label("error")).filter_by(
            unit_id=unit.id
        )
        failure = dict(
            study.connection.execute(query.order_by(attempts.c.id.desc())).mappings().first() or {}
        )
    return ModelStatus(
        name=task["name"],
        state="failed" if failure else unit.state,
        parameters=task["parameters"],
        bytes=task["weight_bytes"],
        **(unit.manifest["metrics"][task["name"]] if unit.manifest else failure),
    )

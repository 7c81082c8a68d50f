"""The units of a study that takes its results one by one. Every claim asks for some of these."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, literal_column, select

from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import TAKEN, units
from kinlore.coordinator.store.study import Study

Unit = Row[Any]


def _in(*states: str) -> ColumnElement[bool]:
    return units.c.state.in_([literal_column(f"'{state}'") for state in states])


OPEN = _in("waiting", "running", "failed")
_UNTAKEN = (units.c.study_id == bindparam("study_id")) & (units.c.round == bindparam("round"))
_BY_ID = Prepared(select(units).where(units.c.id == bindparam("unit_id")))
_ENDED = Prepared(select(units).where(_UNTAKEN, _in("done", "stopped", "missed")))
_OF_KIND = (_UNTAKEN, OPEN, units.c.kind == bindparam("kind"))
_LOAD = Prepared(select(func.count(), func.total(units.c.steps)).where(*_OF_KIND))
_ANY_OF_KIND = Prepared(select(units.c.id).where(*_OF_KIND).limit(1))
_ANY = Prepared(select(units.c.id).where(_UNTAKEN, OPEN).limit(1))


class Load(NamedTuple):
    units: int
    steps: int


def by_id(connection: Connection, unit: int) -> Unit:
    return _BY_ID.first(connection, unit_id=unit)


def ended(study: Study) -> list[Unit]:
    """Return those whose result, or lack of one, has not been taken, the oldest first."""
    return sorted(_ENDED.all(study.connection, **_key(study)), key=lambda unit: unit.id)


def open_of(study: Study, kind: str) -> Sequence[Unit]:
    query = select(units).where(*_OF_KIND)
    return study.connection.execute(query, _key(study) | {"kind": kind}).all()


def load(study: Study, kind: str) -> Load:
    count, steps = _LOAD.first(study.connection, **_key(study), kind=kind)
    return Load(count, int(steps))


def any_open(study: Study, *kinds: str) -> bool:
    if not kinds:
        return _ANY.first(study.connection, **_key(study)) is not None
    return any(_ANY_OF_KIND.first(study.connection, **_key(study), kind=kind) for kind in kinds)


def mark_taken(study: Study, taken: Collection[Unit]) -> None:
    which = units.c.id.in_([unit.id for unit in taken])
    study.connection.execute(units.update().where(which).values(round=TAKEN))


def call_off(study: Study, which: ColumnElement[bool]) -> None:
    """A host that runs one of them may still finish, and is then paid."""
    own = units.update().filter_by(study_id=study.id, round=study.row.round)
    study.connection.execute(own.where(OPEN, which).values(state="missed"))


def _key(study: Study) -> dict[str, int]:
    return {"study_id": study.id, "round": study.row.round}

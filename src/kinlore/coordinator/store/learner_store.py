"""A served study's learners: the places of its population, each with the unit that trains it."""

from collections import Counter
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import agents, attempts, hosts, learners, units
from kinlore.coordinator.store.study import Study

Learner = Row[Any]  # With its open unit's `state` and `copy_at`.

_OWN = learners.c.study_id == bindparam("study_id")
_ALL = Prepared(
    select(learners, *units.c["state", "copy_at"])
    .outerjoin(units, units.c.id == learners.c.unit_id)
    .where(_OWN)
    .order_by(learners.c.place)
)
_HOLDERS = Prepared(
    select(hosts.c.account_id)
    .select_from(learners)
    .join(attempts, attempts.c.unit_id == learners.c.unit_id)
    .join(hosts, hosts.c.id == attempts.c.host_id)
    .where(_OWN, attempts.c.ended_at.is_(None))
)
_UPDATE = learners.update().filter_by(study_id=bindparam("of_study"), place=bindparam("at"))


def add(study: Study, place: int, hyperparameters: Hyperparameters) -> None:
    values = {"study_id": study.id, "place": place, "hyperparameters": hyperparameters.plain()}
    study.connection.execute(learners.insert(), values)


def of(study: Study) -> list[Learner]:
    return _ALL.all(study.connection, study_id=study.id)


def update(study: Study, place: int, **values: Any) -> None:
    study.connection.execute(_UPDATE, values | {"of_study": study.id, "at": place})


def clear(study: Study) -> None:
    study.connection.execute(learners.delete().filter_by(study_id=study.id))


def held_by_accounts(connection: Connection, study_id: int) -> Counter[int]:
    return Counter(account for (account,) in _HOLDERS.all(connection, study_id=study_id))


def forget(study: Study, agent: AgentRow) -> None:
    """Remove an agent that was never ranked. What went on from it gets its parents instead."""

    def without(parents: list[int]) -> list[int]:
        line = [p for each in parents for p in (agent.parents[:1] if each == agent.id else [each])]
        return list(dict.fromkeys(line))

    own = agents.c.study_id == study.id
    later = select(agents).where(own, agents.c.generation >= agent.generation)
    for child in study.connection.execute(later).all():
        if agent.id in child.parents:
            changed = agents.update().filter_by(id=child.id)
            study.connection.execute(changed.values(parents=without(child.parents)))
    for learner in of(study):
        if agent.id in (learner.agent_id, *(learner.parents or ())):
            newest = None if learner.agent_id == agent.id else learner.agent_id
            parents = without(learner.parents or [])
            update(study, learner.place, agent_id=newest, parents=parents)
    if study.row.common_start_id == agent.id:
        study.update(common_start_id=agent.parents[0])
    study.connection.execute(agents.delete().filter_by(id=agent.id))

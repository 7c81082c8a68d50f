"""A study's agents and their lineage, in the database."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sqlalchemy import Row, bindparam, select

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.store.schema import agents
from kinlore.coordinator.store.study import Study
from kinlore.corpus.random_baseline import BEATS_RANDOM

AgentRow = Row[Any]
FOUNDER = "founder"

_ADD = agents.insert()
_UPDATE = agents.update().filter_by(study_id=bindparam("of_study"), name=bindparam("named"))
_BY_ID = select(agents).filter_by(id=bindparam("id"))


def add(
    study: Study, name: str, *, generation: int, place: int, parents: Sequence[int],
    hyperparameters: Hyperparameters, steps_lived: int,
) -> None:  # fmt: skip
    place_and_line = {"generation": generation, "place": place, "parents": list(parents)}
    state = {"hyperparameters": hyperparameters.plain(), "steps_lived": steps_lived, "corpus": ""}
    study.connection.execute(_ADD, {"study_id": study.id, "name": name} | place_and_line | state)


def update(study: Study, name: str, **values: Any) -> None:
    study.connection.execute(_UPDATE, values | {"of_study": study.id, "named": name})


def named(study: Study, name: str) -> AgentRow | None:
    query = select(agents).filter_by(study_id=study.id, name=name)
    return study.connection.execute(query).first()


def unranked(study: Study) -> Sequence[AgentRow]:
    """Return the agents of the generations that have not closed, the oldest first."""
    query = select(agents).filter_by(study_id=study.id).order_by(*agents.c["generation", "place"])
    return study.connection.execute(query.where(agents.c.generation > study.row.generation)).all()


def of_generation(study: Study, generation: int) -> Sequence[AgentRow]:
    query = select(agents).filter_by(study_id=study.id, generation=generation)
    return study.connection.execute(query.order_by(agents.c.place)).all()


def own_success_rate(study: Study) -> float:
    """Return how often the last generation's agents beat random play while learning."""
    rates = [
        (agent.metrics or {}).get(BEATS_RANDOM)
        for agent in of_generation(study, study.row.generation)
    ]
    return fmean([rate for rate in rates if rate is not None] or [0.0])


def by_id(study: Study, agent_id: int) -> AgentRow:
    return study.connection.execute(_BY_ID, {"id": agent_id}).one()


def best(study: Study) -> AgentRow | None:
    return None if study.row.best_agent_id is None else by_id(study, study.row.best_agent_id)


def find(study: Study, name: str | None) -> AgentRow:
    """Return the named agent, or the best."""
    if name is None:
        if agent := best(study):
            return agent
        why = "it only scouts" if study.settings.only_scouts else "no generation has closed"
        raise InputError(f"The study '{study.name}' has no trained agent: {why}.")
    if agent := named(study, name):
        return agent
    names = [agent.name for agent in of_generation(study, study.row.generation)]
    raise InputError(
        f"The study '{study.name}' has no agent {brief(name)}.{suggestion(name, names)} "
        "'kinlore status' lists the living agents."
    )


def lineage(study: Study, agent: AgentRow) -> list[AgentRow]:
    """Return the agent's line through first parents, from the founder to the agent itself."""
    line = [agent]
    while line[-1].parents:
        line.append(by_id(study, line[-1].parents[0]))
    return line[::-1]

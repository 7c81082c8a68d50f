"""Move a study between the rounds of `train` and a server's schedule, with all finished work."""

import math

from sqlalchemy import true

from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.schedules import learners, limits, merging
from kinlore.coordinator.store import agent_store, learner_store, unit_store
from kinlore.coordinator.store.schema import TAKEN, agents, units
from kinlore.coordinator.store.study import Study

_WIDE = 8  # Learners, where time is the only limit.


def leave_rounds(study: Study) -> None:
    phase = study.row.phase
    study.update(asynchronous=True)
    if phase in ("new", "survey"):
        return
    unit_store.call_off(study, units.c.kind.in_(["learn", "scout"]))
    if phase in learners.RANKING_PHASES:
        cancel_ranking(study)
    unranked = agent_store.of_generation(study, study.open_generation)
    for agent in unranked or agent_store.of_generation(study, study.row.generation):
        if agent.generation and not merging.is_merged(agent):
            _add_learner(study, agent, is_trained=phase != "learn")
    add_learners(study)
    study.update(phase=phase if phase in ("confirm", "score") else "learn")


def _add_learner(study: Study, agent: agent_store.AgentRow, *, is_trained: bool) -> None:
    learner_store.add(study, agent.place, Hyperparameters(**agent.hyperparameters))
    if agent.generation <= study.row.generation:
        learner_store.update(study, agent.place, agent_id=agent.id)
    elif is_trained:
        query = units.select().filter_by(study_id=study.id, generation=agent.generation)
        done = study.connection.execute(query.filter_by(kind="learn", state="done"))
        own = [u for u in done if any(spec["name"] == agent.name for spec in u.task["agents"])]
        base = agent_store.by_id(study, agent.parents[-1])
        whole = {"steps": agent.steps_lived - base.steps_lived, "base": base.checkpoint}
        slices = [whole | {"unit": u.id, "checkpoint": agent.checkpoint} for u in own[-1:]]
        agent_store.update(study, agent.name, slices=slices)
        learner_store.update(study, agent.place, agent_id=agent.id, generation=study.row.generation)
    else:  # It is made again when a result for it is taken.
        study.connection.execute(agents.delete().filter_by(id=agent.id))
        learner_store.update(study, agent.place, agent_id=agent.parents[0], parents=agent.parents)


def add_learners(study: Study) -> None:
    """Where more steps cost nothing and no size was asked for, more learners can only help.

    A lone agent's rivals are not merged with it, since that would hold the best of them back.
    """
    settings, population = study.settings, study.settings.population
    is_free = limits.has_open_budget(study) and not settings.plain_ppo
    if is_free and population.merge and "population.size" not in study.row.identity:
        _set_population(study, size=max(population.size, _WIDE), merge=population.merges)
    if not settings.only_scouts:
        learners.add_missing(study)
        study.update(common_start_id=merging.common_start(study).id)


def enlarge(study: Study, size: int) -> None:
    _set_population(study, size=size)
    if study.row.common_start_id:
        learners.add_missing(study)


def cancel_ranking(study: Study) -> None:
    own = units.update().filter_by(study_id=study.id, round=study.row.round)
    ranks = units.c.kind.in_(["evaluate", "merge"])
    unit_store.call_off(study, ranks)
    study.connection.execute(own.where(ranks).values(round=TAKEN))
    merged = f"g{study.open_generation}{merging.MERGED}"
    study.connection.execute(agents.delete().filter_by(study_id=study.id, name=merged))


def return_to_rounds(study: Study) -> None:
    """The rest of the budget gets its share of the generations."""
    settings, row = study.settings, study.row
    left = limits.steps_left(study) / settings.env_steps
    _set_population(
        study,
        generations=max(1, row.generation + math.ceil(left * settings.population.generations)),
    )
    unit_store.call_off(study, true())
    learner_store.clear(study)
    study.update(asynchronous=False, common_start_id=None, phase="score", round=row.round + 1)


def _set_population(study: Study, **changes: int) -> None:
    population = study.settings.population.model_copy(update=changes)
    study.update(settings=study.settings.model_copy(update={"population": population}).plain())

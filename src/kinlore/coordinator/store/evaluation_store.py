"""Every set of episodes that an agent has been scored on."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from sqlalchemy import Row, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.seeds import RANKING
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.schema import evaluations
from kinlore.coordinator.store.study import Study

Evaluation = Row[Any]

_ADD = insert(evaluations).on_conflict_do_nothing()
_RANKS = evaluations.c.first_seed.between(RANKING.start, RANKING.stop - 1)


def add(
    study: Study, agent: AgentRow, seeds: range, episodes: Mapping[str, Sequence[float]]
) -> dict[str, float]:
    """Return the means."""
    scores = {name: fmean(values) for name, values in episodes.items()}
    ranked = episodes.get(study.settings.population.metric, episodes["return"])
    played = {"agent_id": agent.id, "first_seed": seeds.start, "episodes": len(seeds)}
    variance = float(np.nan_to_num(np.var(ranked))) / max(1, len(ranked) - 1)
    found = {"generation": study.open_generation, "scores": scores, "variance": variance}
    study.connection.execute(_ADD, played | found)
    return scores


def begin_ranking(study: Study, contenders: Sequence[AgentRow]) -> None:
    """One that was cut short may have had other checkpoints, or seeds."""
    begun = evaluations.delete().filter_by(generation=study.open_generation)
    own = evaluations.c.agent_id.in_([agent.id for agent in contenders])
    study.connection.execute(begun.where(own, _RANKS))


def in_ranking(study: Study, agent: AgentRow) -> Sequence[Evaluation]:
    """Return those of the open generation's ranking."""
    query = select(evaluations).filter_by(agent_id=agent.id, generation=study.open_generation)
    return study.connection.execute(query.where(_RANKS)).all()


def has_played(study: Study, agent: AgentRow, seeds: range) -> bool:
    played = {"agent_id": agent.id, "first_seed": seeds.start, "episodes": len(seeds)}
    return study.connection.execute(select(evaluations).filter_by(**played)).first() is not None


def pooled(played: Sequence[Evaluation]) -> dict[str, float]:
    names = dict.fromkeys(name for each in played for name in each.scores)
    having = {name: [each for each in played if name in each.scores] for name in names}
    return {
        name: fmean([each.scores[name] for each in own], [each.episodes for each in own])
        for name, own in having.items()
    }

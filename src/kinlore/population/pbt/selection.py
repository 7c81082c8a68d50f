"""Decide whose weights and hyperparameters each agent of the next generation starts from."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kinlore.config.settings import Hyperparameters, Population
from kinlore.population.pbt.mutation import mutate, with_rate

_FIRST_RATES = (4, 1 / 4, 2, 1 / 2, 8, 1 / 8)  # Times the given one, for the second agent and on.


@dataclass(frozen=True, slots=True)
class Candidate:
    """An agent with an accepted checkpoint. No other can be a parent."""

    id: int
    fitness: tuple[float, ...]  # Higher is better; later entries break ties.
    hyperparameters: Hyperparameters


@dataclass(frozen=True, slots=True)
class Birth:
    parent: int
    hyperparameters: Hyperparameters


def fitness(scores: Mapping[str, float], settings: Population) -> tuple[float, float]:
    if settings.metric not in scores:
        return -math.inf, scores["return"]
    return scores[settings.metric] * (-1 if settings.minimize else 1), scores["return"]


def first_generation(founder: Birth, settings: Population, rng: np.random.Generator) -> list[Birth]:
    """The first agent has the settings exactly, and with selection the others vary them."""
    births = [founder] * settings.size
    if settings.selection:
        for place, factor in zip(
            range(1, settings.size), itertools.cycle(_FIRST_RATES), strict=False
        ):
            varied = _mutant(founder, settings, rng).hyperparameters
            rate = founder.hyperparameters.lr * factor
            births[place] = Birth(founder.parent, with_rate(varied, settings.mutate, rate))
    return births


def next_generation(
    living: Sequence[Candidate], best: Candidate, settings: Population, rng: np.random.Generator
) -> list[Birth]:
    """Replace the worst agents with mutants of the best. `best` may be of an earlier generation.

    If the population has been enlarged, the new places go to the best agent's children.
    """
    births = [Birth(agent.id, agent.hyperparameters) for agent in living]
    for _ in range(settings.size - len(living)):
        child = Birth(best.id, best.hyperparameters)
        births.append(_mutant(child, settings, rng) if settings.selection else child)
    if not settings.selection or not settings.replace_fraction:
        return births
    replaced = min(max(1, round(settings.replace_fraction * len(living))), len(living) - 1)
    # The best agent wins ties, so that it is never among those replaced.
    places = sorted(
        range(len(living)), key=lambda i: (living[i].fitness, living[i].id == best.id), reverse=True
    )
    survivors = [living[place] for place in places[: len(living) - replaced]]
    parents = [best, *(agent for agent in survivors if agent.id != best.id)][:replaced]
    for place in places[len(living) - replaced :]:
        parent = parents[rng.integers(len(parents))]
        births[place] = _mutant(Birth(parent.id, parent.hyperparameters), settings, rng)
    return births


def _mutant(copy: Birth, settings: Population, rng: np.random.Generator) -> Birth:
    return Birth(copy.parent, mutate(copy.hyperparameters, settings.mutate, rng))

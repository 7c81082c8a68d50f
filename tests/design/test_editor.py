"""The editor on problems with no hooks."""

import random

import numpy as np
import pytest
from design_envs import Packing
from support import recipe_for

from kinlore.corpus.edit.annealing import anneal
from kinlore.corpus.edit.forecast import Forecast
from kinlore.corpus.edit.model import ProposalModel
from kinlore.corpus.edit.player import Episode, Player
from kinlore.corpus.edit.proposals import Proposals
from kinlore.corpus.edit.shape import Shape


def best_of_a_chain(env, kwargs, steps):
    recipe = recipe_for(env, {"objective": "discovery", "env_kwargs": kwargs})
    player = Player(recipe, Proposals(recipe.facts.action, ProposalModel(), random.Random(0)))
    best = anneal(player, 0, steps, [])
    assert player.steps_taken == steps
    return best.total


@pytest.mark.parametrize(("guard", "share"), [("mask", 0.99), ("ignore", 0.92), ("penalty", 0.92)])
def test_a_few_hundred_episodes_fill_a_knapsack_however_it_is_guarded(guard, share):
    assert best_of_a_chain("design_envs:Packing", {"guard": guard}, 6000) >= share * Packing.best()


def test_nudges_shrink_until_real_actions_are_precise():
    assert best_of_a_chain("design_envs:Dials", {"kind": "box"}, 8000) > -0.05


def test_a_forecast_finds_which_steps_must_differ():
    rng, width = np.random.default_rng(0), 13
    edges, forecast = (
        np.triu(rng.random((width - 1, width - 1)) < 0.3, 1),
        Forecast(3, width, False),
    )
    row, errors = np.append(rng.integers(3, size=width - 1), 3), []
    for _ in range(600):
        both = np.array([row, row])
        both[1, rng.integers(width - 1)] = rng.integers(3)
        before, after = ((edges & (each[:-1, None] == each[:-1])).sum(axis=0) for each in both)
        errors.append(abs(forecast.gains(both)[0] - (before - after).sum()))
        forecast.learn(both, np.append(before - after, 0.0))
        row = both[1]
    assert np.mean(errors[-100:]) < 0.1


@pytest.mark.parametrize(
    ("edited", "fitted"),
    [
        ([2, 1, 2, 3, 3], [2, 1, 0, 3, 3]),  # A redrawn action changes places with its old copy.
        ([0, 2, 3, 3], [0, 2, 3, 3, 1]),
        ([2, 0, 1, 2, 3, 3], [2, 0, 1, 3, 3]),
    ],
)
def test_an_edited_ordering_stays_an_ordering(edited, fitted):
    parent = [0, 1, 2, 3, 3]
    assert Shape(Episode(parent, masks=[np.ones(4, bool)])).fitted(edited, parent) == fitted

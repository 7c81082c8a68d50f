"""The twin against the real package, step for step."""

import importlib.metadata

import gymnasium
import minigrid
import numpy as np
import pytest
from support import recipe_for, search

from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.go_explore import Scout
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.backends.minigrid.batch import MiniGridBatch
from kinlore.envs.backends.minigrid.rules import COMPARED, rules_for
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.codec import encode_text
from kinlore.envs.registry import for_proof, open_batch

# The WFC tasks cannot be reset without files that the minigrid package does not ship.
TASKS = [name for name in gymnasium.registry if name.startswith("MiniGrid-") and "WFC" not in name]
CLAIMED = [name for name in TASKS if "Dynamic-Obstacles" not in name]
# Mostly forward, and seldom `done`, so that play gets somewhere.
ACTION_CHANCES = [0.15, 0.15, 0.33, 0.13, 0.08, 0.14, 0.02]


def assert_same_observation(twin, row, real):
    parts = {
        part.path[0]: array[row]
        for part, array in zip(twin.recipe.facts.parts, twin.observations, strict=True)
    }
    assert np.array_equal(parts["image"], real["image"])
    assert parts["direction"] == real["direction"]
    assert np.array_equal(parts["mission"], encode_text(real["mission"]))


def step_both(twin, rows, reals, actions):
    outcome = twin.step(rows, np.reshape(actions, (-1, 1)))
    for index, row in enumerate(rows):
        observation, *expected, _ = reals[row].step(actions[index])
        assert [values[index] for values in outcome] == expected
        assert_same_observation(twin, row, observation)
    return outcome


def compare_random_play(name, kwargs, steps, chances=ACTION_CHANCES):
    twin = open_batch(recipe_for(name, {f"env_kwargs.{k}": v for k, v in kwargs.items()}), 3)
    assert isinstance(twin, MiniGridBatch)
    reals, rng = [gymnasium.make(name, **kwargs) for _ in twin.rows], np.random.default_rng(0)
    ended = twin.rows
    for _ in range(steps):
        for row in ended:
            seed = int(rng.integers(2**31))
            twin.reset(np.array([row]), [seed])
            assert_same_observation(twin, row, reals[row].reset(seed=seed)[0])
        ended = twin.rows[step_both(twin, twin.rows, reals, rng.choice(7, 3, p=chances)).ended]


@pytest.mark.parametrize("name", CLAIMED)
def test_random_play_is_the_same(name):
    compare_random_play(name, {}, steps=400)


@pytest.mark.parametrize("family", ["GoToObject", "PutNear"])
def test_targets_that_are_moved_or_unpacked_count_as_in_the_installed_release(family):
    name = next(task for task in TASKS if f"{family}-6x6" in task)
    compare_random_play(name, {}, 5000, [0.15, 0.15, 0.15, 0.15, 0.15, 0.15, 0.1])


def test_a_release_whose_rules_were_never_compared_gets_no_twin(monkeypatch):
    env = gymnasium.make("MiniGrid-Empty-5x5-v0").unwrapped
    assert rules_for(env)
    major, minor = COMPARED[1]
    monkeypatch.setattr(minigrid, "__version__", f"{major}.{minor + 1}.0")
    assert rules_for(env) is None
    assert f"minigrid<{major}.{minor + 1},>=3.0" in importlib.metadata.requires("kinlore")


@pytest.mark.parametrize(
    "kwargs", [{"agent_view_size": 3}, {"agent_view_size": 9}, {"max_steps": 7}]
)
def test_arguments_are_honoured(kwargs):
    compare_random_play("MiniGrid-KeyCorridorS3R3-v0", kwargs, steps=200)


@pytest.mark.parametrize(
    "task",
    [
        *(
            "BlockedUnlockPickup-v0",
            "DoorKey-8x8-v0",
            "Fetch-8x8-N3-v0",
            "GoToDoor-8x8-v0",
            "GoToObject-8x8-N2-v1",
        ),
        *("KeyCorridorS4R3-v0", "LavaCrossingS9N2-v0", "MemoryS11-v0", "ObstructedMaze-1Dlhb-v0"),
        *("PutNear-8x8-N3-v1", "RedBlueDoors-8x8-v0", "Unlock-v0", "UnlockPickup-v0"),
    ],
)
def test_wins_that_random_play_misses_are_the_same(task):
    recipe = recipe_for(f"MiniGrid-{task}")
    scout = Scout(open_batch(recipe, 64), Baseline(threshold=0), np.random.default_rng(0))
    frontiers = [Frontier(0), Frontier(1), Frontier(2, fine=True)]
    wins = [found for frontier in frontiers if (found := search(scout, frontier, 100_000).found)]
    assert wins
    twin, real = open_batch(recipe, 1), gymnasium.make(f"MiniGrid-{task}")
    for win in wins:
        twin.reset(twin.rows, [win.seed])
        real.reset(seed=win.seed)
        for action in win.actions:
            outcome = step_both(twin, twin.rows, [real], action)
        assert outcome.terminated[0]
        assert outcome.rewards[0] == win.total > 0


@pytest.mark.parametrize("name", ["CartPole-v0", "CartPole-v1"])
def test_cartpole_is_the_same_to_the_bit_until_its_time_limit(name):
    twin, endings = open_batch(recipe_for(name), 19), set()
    assert isinstance(twin, TwinBatch)
    twin.reset(twin.rows, twin.rows)
    reals, rng, rows = (
        [gymnasium.make(name) for _ in twin.rows],
        np.random.default_rng(0),
        twin.rows,
    )
    for row, real in enumerate(reals):
        real.reset(seed=row)
    while len(rows):
        balancing = twin.observations[0][rows] @ [0.1, 0.5, 5, 1] > 0
        actions = balancing ^ (rng.random(len(rows)) < rows / 40)
        outcome = twin.step(rows, actions[:, None].astype(int))
        for index, row in enumerate(rows):
            observation, *expected, _ = reals[row].step(int(actions[index]))
            assert np.array_equal(twin.observations[0][row], observation)
            assert [values[index] for values in outcome] == expected
            endings.add(tuple(expected[1:]))
        rows = rows[~outcome.ended]
    assert {(True, False), (False, True)} <= endings


def test_a_cartpole_that_differs_gets_no_twin_and_discoveries_are_proved_without_one():
    assert not recipe_for("CartPole-v1", {"env_kwargs.sutton_barto_reward": True}).facts.twin
    assert not recipe_for("CartPole-v1", {"wrappers": ["gymnasium.wrappers.Autoreset"]}).facts.twin
    assert not isinstance(open_batch(for_proof(recipe_for("CartPole-v1")), 1), TwinBatch)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MiniGrid-Dynamic-Obstacles-5x5-v0", {}),
        ("BabyAI-GoToRedBall-v0", {}),
        ("MiniGrid-Empty-5x5-v0", {"env_kwargs.agent_view_size": 11}),
        ("MiniGrid-Empty-5x5-v0", {"wrappers": ["minigrid.wrappers.ImgObsWrapper"]}),
        ("MiniGrid-Empty-5x5-v0", {"wrappers": ["gymnasium.wrappers.OrderEnforcing"]}),
    ],
)
def test_other_tasks_use_the_real_package(name, settings):
    recipe = recipe_for(name, settings)
    assert recipe.facts.has("grid")
    assert not isinstance(open_batch(recipe, 1), MiniGridBatch)

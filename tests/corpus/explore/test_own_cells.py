import numpy as np
import pytest
from support import recipe_for, search

from kinlore import InputError
from kinlore.corpus.explore.cells import find_cells
from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.go_explore import Scout
from kinlore.corpus.explore.opening import open_for_cells
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.batch import hash_rows

TREK = "search_envs:Trek-v0"


def search_with(name, settings, steps):
    env = open_for_cells(recipe_for(name, settings))
    scout = Scout(env, Baseline(threshold=0), np.random.default_rng(0))
    return env, search(scout, Frontier(0), steps)


def test_a_function_of_info_finds_what_observations_cannot():
    blind = {"env_kwargs": {"length": 100, "stretch": 50}}
    assert search_with(TREK, blind, 30_000)[1].ending == "exhausted"
    seeing = blind | {"corpus.cell": "search_envs:place"}
    assert search_with(TREK, seeing, 30_000)[1].found.total == 1


@pytest.mark.parametrize("cell", ["observation", "search_envs:view"])
def test_minigrid_can_be_scouted_without_its_true_state(cell):
    env, done = search_with("MiniGrid-DoorKey-5x5-v0", {"corpus.cell": cell}, 20_000)
    row = env.rows[:1]
    assert done.found.total > 0
    assert env.saved_state(0).snapshot is None and env.landmarks(row, fine=False) is None
    assert env.state_keys(row) == hash_rows([part[row] for part in env.observations])


def test_on_atari_the_function_gets_lives_and_ram():
    env = open_for_cells(
        recipe_for("ALE/MontezumaRevenge-v5", {"corpus.cell": "search_envs:lives"})
    )
    rows = env.rows[:3]
    env.reset(rows, [0, 0, 0])
    env.step(rows, np.array([[0], [0], [3]]))
    still, same, moved = find_cells(env, rows, Baseline(), fine=False).keys
    assert still == same != moved


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("place", "module:function"),
        ("search_envs:plaice", "Did you mean 'place'"),
        ("search_envs:nameless", "A cell is a number"),
        ("search_envs:broken", "KeyError: 'room'"),
    ],
)
def test_a_bad_function_is_refused_before_the_study_starts(cell, message):
    with pytest.raises(InputError, match=message):
        recipe_for(TREK, {"corpus.cell": cell})

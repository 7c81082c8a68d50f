import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORRIDOR, recipe_for, search

from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.go_explore import Scout
from kinlore.corpus.explore.opening import open_for_cells
from kinlore.corpus.random_baseline import Baseline, play_randomly
from kinlore.corpus.replay import replay
from kinlore.corpus.replay_check import check_replay
from kinlore.corpus.retention import Entry, Judge, worth_keeping
from kinlore.envs.registry import open_batch


def scout_for(name, survey_steps=2000):
    recipe, rng = recipe_for(name), np.random.default_rng(0)
    baseline = play_randomly(open_batch(recipe, 2), rng, survey_steps)
    env = open_batch(recipe, 4)
    return Scout(env, baseline, rng), env, baseline


@pytest.mark.parametrize(("name", "floor"), [(CORRIDOR, 0), ("MountainCar-v0", -200)])
def test_a_scout_without_snapshots_finds_what_random_play_cannot(name, floor):
    scout, env, baseline = scout_for(name)
    assert (baseline.threshold, baseline.success_rate) == (floor, 0)
    found = search(scout, Frontier(3), 100_000).found
    assert replay(env, [found])[0].total == found.total > floor


def test_a_scout_spends_no_more_than_it_is_given():
    scout, env, _ = scout_for("MiniGrid-KeyCorridorS6R3-v0")
    assert search(scout, Frontier(0), 1001).found is None
    assert env.steps_taken == 1001


def test_a_scout_gives_up_when_nothing_new_turns_up():
    scout, env, _ = scout_for("toy_envs:Counter-v0")
    assert search(scout, Frontier(0), 100_000).ending == "exhausted"
    assert env.steps_taken < 5000


def test_where_every_step_pays_only_the_best_tenth_of_random_play_succeeds():
    baseline = scout_for("CartPole-v1", 10_000)[2]
    assert 30 < baseline.threshold < 50
    assert 0.05 < baseline.success_rate <= 0.1


@pytest.mark.parametrize(
    ("name", "replays"),
    [
        ("Pendulum-v1", True),
        ("FrozenLake-v1", True),
        ("MiniGrid-DoorKey-5x5-v0", True),
        ("toy_envs:Unseeded-v0", False),
        ("toy_envs:Leaky-v0", False),
    ],
)
def test_the_replay_check(name, replays):
    assert (check_replay(recipe_for(name), np.random.default_rng(0)).problem is None) == replays


def test_an_agent_reports_neither_ordinary_episodes_nor_its_worst():
    judge = Judge(Baseline(threshold=40), range(100, 200))
    assert [judge.is_worth_reporting(total) for total in (30, 105, 120)] == [False, False, True]


@pytest.mark.parametrize(
    ("name", "same"),
    [("toy_envs:Stairs-v0", True), (CORRIDOR, False), ("FrozenLake-v1", False)],
)
def test_the_survey_notices_when_the_seed_makes_no_difference(name, same):
    assert check_replay(recipe_for(name), np.random.default_rng(0)).same_start == same


def test_fine_cells_solve_what_coarse_ones_cannot_tell_apart():
    recipe, baseline = recipe_for("MiniGrid-RedBlueDoors-8x8-v0"), Baseline(threshold=0)
    scout = Scout(open_batch(recipe, 64), baseline, np.random.default_rng(0))
    assert search(scout, Frontier(0), 200_000).ending == "exhausted"
    assert search(scout, Frontier(0, fine=True), 200_000).found.total > 0


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(-5, 5), st.booleans()), min_size=1),
    st.integers(4, 30),
    st.integers(0, 50),
)
def test_a_bounded_corpus_keeps_its_best_and_its_latest(rows, most, recent):
    entries = [Entry(i, seed, total, 1, scouted) for i, (seed, total, scouted) in enumerate(rows)]
    kept = worth_keeping(entries, most, recent)
    assert len(kept) == min(most, len(entries))
    assert len(entries) - 1 in kept
    assert max(entries[index].total for index in kept) == max(entry.total for entry in entries)


def test_a_bounded_corpus_prefers_other_seeds_and_scouted_paths_to_more_of_the_same():
    rare = [Entry(0, 1, 0.1, 9, True), Entry(1, 2, 0.2, 9, False)]
    common = [Entry(index, 3, 0.9, 5, False) for index in range(2, 100)]
    assert {0, 1, 99} <= worth_keeping(rare + common, 8, 2)


def test_views_that_only_rearrange_known_things_are_no_new_cells():
    recipe = recipe_for("MiniGrid-ObstructedMaze-1Dlhb-v0", {"corpus.cell": "observation"})
    sizes = {}
    for fine in (False, True):
        frontier = Frontier(1, fine=fine)
        scout = Scout(open_for_cells(recipe), Baseline(threshold=1), np.random.default_rng(0))
        search(scout, frontier, 100_000)
        sizes[fine] = sum(path is not None for path in frontier.paths)
    assert 100 < sizes[False] < sizes[True] / 2

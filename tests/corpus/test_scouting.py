import numpy as np
import pytest
from support import CORRIDOR, recipe_for

from kinlore.corpus.choose import Judge
from kinlore.corpus.replay import replay
from kinlore.corpus.scout import Scout
from kinlore.corpus.survey import Baseline, check_replay, play_randomly
from kinlore.envs.open import open_batch


def scout_for(name, survey_steps=2000):
    recipe, rng = recipe_for(name), np.random.default_rng(0)
    baseline = play_randomly(open_batch(recipe, 2), rng, survey_steps)
    env = open_batch(recipe, 4)
    return Scout(env, baseline, rng), env, baseline


@pytest.mark.parametrize(("name", "floor"), [(CORRIDOR, 0), ("MountainCar-v0", -200)])
def test_a_scout_without_snapshots_finds_what_random_play_cannot(name, floor):
    scout, env, baseline = scout_for(name)
    assert (baseline.threshold, baseline.success_rate) == (floor, 0)
    found = scout.search(3, 100_000).found
    assert replay(env, [found])[0].total == found.total > floor


def test_a_scout_spends_no_more_than_it_is_given():
    scout, env, _ = scout_for("MiniGrid-KeyCorridorS6R3-v0")
    assert scout.search(0, 1001).found is None
    assert env.steps_taken == 1001


def test_a_scout_gives_up_when_nothing_new_turns_up():
    scout, env, _ = scout_for("toy_envs:Counter-v0")
    assert scout.search(0, 100_000).exhausted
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

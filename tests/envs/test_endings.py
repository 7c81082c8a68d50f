from dataclasses import replace

import numpy as np
import pytest
from support import recipe_for

from kinlore.envs.registry import open_batch, open_real
from kinlore.envs.standalone import make_standalone

BONUS = {"wrappers": ["minigrid.wrappers.PositionBonus"]}
EMPTY = "MiniGrid-Empty-5x5-v0"


def play(env, choose):
    env.reset(env.rows, [1])
    while not env.step(env.rows, np.array([[choose(env)]])).ended[0]:
        pass
    return env.measures(0)


def spin(env):
    return 0


def balance(env):
    return int(env.observations[0][0] @ [0.1, 0.5, 5, 1] > 0)


@pytest.mark.parametrize(
    ("name", "settings", "limit", "choose"),
    [
        ("MountainCar-v0", {}, 230, spin),
        ("MountainCar-v0", {}, 30, spin),
        (
            "MountainCar-v0",
            {"wrappers": [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 230}}]},
            230,
            spin,
        ),
        ("CartPole-v1", {}, 520, balance),
        ("odd_envs:skipping_car", {}, 230, spin),
        (EMPTY, {}, 130, spin),
        (EMPTY, BONUS, 130, spin),
        ("BabyAI-GoToRedBallGrey-v0", {}, 130, lambda env: 6),
    ],
)
def test_an_episode_lasts_max_episode_steps(name, settings, limit, choose):
    recipe = recipe_for(name, settings | {"max_episode_steps": limit})
    for opener in (open_batch, open_real):
        env = opener(recipe, 1)
        assert play(env, choose)["length"] == limit
    own = make_standalone(recipe)
    own.reset(seed=1)
    assert [own.step(action)[3] for action in env.actions_of(0)[:, 0]].index(True) == limit - 1


def test_a_study_of_an_older_format_keeps_the_limit_that_it_had():
    recipe = recipe_for("MountainCar-v0", {"max_episode_steps": 230})
    old = replace(recipe, facts=recipe.facts.model_copy(update={"limit_can_rise": False}))
    assert play(open_batch(old, 1), spin)["length"] == 200


@pytest.mark.parametrize(
    "settings",
    [{}, BONUS, {"wrappers": [{"gymnasium.wrappers.ClipReward": {"max_reward": -1.0}}]}],
)
def test_success_in_minigrid_is_the_task_s_own(settings):
    env = open_batch(recipe_for(EMPTY, settings), 1)
    assert play(env, lambda env: [2, 2, 1, 2, 2][env.lengths[0]])["success"] == 1
    assert play(env, spin)["success"] == 0


def test_a_bonus_does_not_make_a_step_into_lava_a_success():
    env = open_batch(recipe_for("MiniGrid-DistShift1-v0", BONUS), 1)
    measures = play(env, lambda env: 2)
    assert (measures["length"], measures["success"]) == (2, 0) and measures["return"] > 0

import numpy as np
import pytest
from support import recipe_for

from kinlore import WorkError
from kinlore.corpus.discovery import record
from kinlore.corpus.replay import replay
from kinlore.corpus.replay_check import check_replay, with_new_copies
from kinlore.envs.registry import open_batch


def check(name, settings=None, seed=0):
    return check_replay(recipe_for(name, settings), np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Curriculum", "state survives reset in Curriculum.level."),
        ("ReadsOn", "state survives reset in ReadsOn.data."),
        ("SeededOnce", "state survives reset in SeededOnce.noise."),
        ("Unseeded", "call super().reset(seed=seed)"),
        ("SeedsGlobally", "share a global random generator"),
    ],
)
def test_the_advice_fits_the_cause(name, advice):
    result = check(f"odd_envs:{name}")
    assert advice in result.problem and not result.new_copies


def test_a_wrapper_that_keeps_state_is_named():
    wrappers = {"wrappers": ["minigrid.wrappers.PositionBonus"], "max_episode_steps": 10}
    assert "in PositionBonus.counts." in check("MiniGrid-Empty-5x5-v0", wrappers).problem


def test_copies_that_share_their_state_are_refused():
    with pytest.raises(WorkError, match="disturb one another"):
        check("odd_envs:SharesState")


@pytest.mark.filterwarnings("ignore:builtin type")
def test_a_physics_engine_that_outlives_reset_gets_a_new_instance_for_each_episode():
    recipe = recipe_for("BipedalWalker-v3", {"max_episode_steps": 30})
    rng = np.random.default_rng(0)
    result = check_replay(recipe, rng)
    assert (result.problem, result.new_copies) == (None, True)
    env, played = open_batch(with_new_copies(recipe), 1), []
    for seed in range(20):
        env.reset(env.rows, [seed])
        for _ in range(8):
            env.step(env.rows, env.actions.random(rng, 1, None))
        played.append(record(env, 0))
    assert [trace.total for trace in replay(env, played[::-1])] == [d.total for d in played[::-1]]

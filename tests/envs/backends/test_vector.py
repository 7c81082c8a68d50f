import multiprocessing

import gymnasium
import numpy as np
import pytest
from support import Bench, recipe_for

from kinlore.api.training import resolved
from kinlore.config.request import read_request
from kinlore.envs.backends.vector_batch import VectorBatch
from kinlore.envs.make import make_env
from kinlore.envs.registry import open_batch, open_real

MODES = [mode.value for mode in gymnasium.vector.AutoresetMode]


def played(env):
    """Step chosen rows at random, and return all that they gave."""
    rng, log = np.random.default_rng(0), []
    env.reset(env.rows, env.rows)
    for step in range(60):
        rows = env.rows if step % 3 else np.union1d([0], rng.integers(env.size, size=2))
        outcome = env.step(rows, env.actions.random(rng, len(rows), None))
        ended = rows[outcome.ended]
        log.append([*(each.tolist() for each in outcome), env.observations[0].tolist()])
        log += [env.measures(row) for row in ended]
        env.reset(ended, rng.integers(1000, size=len(ended)))
    return log


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "copies"),
    [("Corridors-v0", "together"), ("Corridors", "together"), ("three", "apart")],
)
def test_every_autoreset_mode_gives_the_same_episodes(name, copies, mode):
    recipe = recipe_for(f"vector_envs:{name}", {"env_kwargs.mode": mode})
    usual = recipe_for(f"vector_envs:{name}", {"env_kwargs.mode": "Disabled"})
    with open_batch(recipe, 5) as env, open_real(usual, 5) as apart:
        assert (recipe.facts.vector, type(env) is VectorBatch) == (copies, copies == "together")
        log = played(env)
        assert log == played(apart)
    episodes = [entry for entry in log if isinstance(entry, dict)]
    assert {each["success"] for each in episodes} == {0, 1}
    assert all(each["success"] == each["return"] for each in episodes)
    assert max(each["length"] for each in episodes) == (7 if name.endswith("v0") else 9)


def test_the_last_observation_is_the_episode_s_own():
    recipe = recipe_for("vector_envs:Corridors-v0", {"env_kwargs.mode": "SameStep"})
    env = make_env(recipe.settings, recipe.source)
    start = int(env.reset(seed=1)[0][0])
    assert [env.step(2)[0][0] for _ in range(start, 3)] == [*range(start + 1, 4)]


def test_copies_that_share_a_generator_are_stepped_apart():
    facts = recipe_for("vector_envs:Corridors-v0", {"env_kwargs.slippery": True}).facts
    assert facts.vector == "apart"


def test_an_id_with_both_entry_points_uses_the_vector_one_if_it_plays_alike():
    spec = gymnasium.spec("CartPole-v1")
    for name, vector in {
        "Same-v0": spec.vector_entry_point,
        "Other-v0": "vector_envs:Corridors",
    }.items():
        gymnasium.register(
            name, "vector_envs:Pole", vector_entry_point=vector, max_episode_steps=20
        )
    assert [recipe_for(name).facts.vector for name in ("Same-v0", "Other-v0")] == ["together", None]


def test_each_of_a_list_of_environments_plays_and_keeps_no_process():
    recipe = recipe_for("vector_envs:in_processes")
    with open_batch(recipe, 2) as env:
        env.reset(env.rows, [10, 11])
        assert [env.instance(row).unwrapped.length for row in (0, 1)] == [2, 3]
        assert not multiprocessing.active_children()


def test_a_study_keeps_a_corpus():
    bench = Bench("vector_envs:Corridors-v0")
    bench.run()
    assert bench.status.state == "done"
    assert bench.status.corpus.discoveries > 0
    assert bench.status.warnings == ()


def test_a_script_may_register_a_vector_entry_point(tmp_path):
    gymnasium.register("Mine-v0", vector_entry_point="vector_envs:make_many", max_episode_steps=5)
    assert resolved(read_request("Mine-v0"), tmp_path / "runs").max_episode_steps == 5

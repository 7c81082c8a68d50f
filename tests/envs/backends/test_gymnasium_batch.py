from pathlib import Path

import numpy as np
import pytest
from support import CORRIDOR, recipe_for

from kinlore import InputError, WorkError
from kinlore.envs.registry import open_batch


def walk(env, steps):
    env.reset(env.rows, [7] * env.size)
    for _ in range(steps):
        outcome = env.step(
            env.rows, env.actions.random(np.random.default_rng(0), env.size, env.masks)
        )
    return outcome


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "ZeroDivisionError: the simulator broke"),
        ("nan reward", "the reward is NaN"),
        ("nan observation", "observation holds NaN"),
        ("wrong shape", "must be numbers of shape (1,), but got shape (3,)"),
        ("old api", "not enough values to unpack"),
    ],
)
def test_a_fault_is_named_with_its_step_and_seed(fault, message):
    with pytest.raises(WorkError) as error:
        walk(open_batch(recipe_for("toy_envs:Faulty-v0", {"env_kwargs.fault": fault}), 2), 3)
    assert "At step 3 of toy_envs:Faulty-v0 with seed 7" in str(error.value)
    assert message in str(error.value)
    assert "adapter.py" not in str(error.value)


def test_a_mask_with_no_legal_action_is_an_error():
    with pytest.raises(WorkError, match="allows no legal action"):
        walk(open_batch(recipe_for("toy_envs:Masked-v0", {"env_kwargs.dead_end": True}), 1), 1)


def test_max_episode_steps_truncates_an_environment_without_a_limit():
    env = open_batch(recipe_for("toy_envs:Corridor", {"max_episode_steps": 2}), 1)
    assert walk(env, 2).truncated.all()
    assert env.episodes_cut == 1


def test_a_factory_and_wrappers_take_their_arguments():
    wrappers = [{"gymnasium.wrappers.FrameStackObservation": {"stack_size": 4}}]
    recipe = recipe_for("toy_envs:short_corridor", {"env_kwargs.length": 5, "wrappers": wrappers})
    assert recipe.facts.parts[0].shape == (4, 1)
    assert recipe.facts.episode_limit == 20


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPol-v1", {}, "Did you mean 'CartPole-v1'"),
        ("CartPole", {}, "Did you mean 'CartPole-v1'"),
        ("keycoridor", {}, "Did you mean 'keycorridor'"),
        ("MiniGrid-KeyCorridorS6R4-v0", {}, "Did you mean 'MiniGrid-KeyCorridorS6R3-v0'"),
        ("MinAtar/Breakout-v1", {}, "v1'. No loaded package registers it. Install the package"),
        ("ale/Pong-v5", {}, "Did you mean 'ALE/Pong-v5'"),
        ("toy_env:Corridor-v0", {}, "There is no module 'toy_env'"),
        ("toy_envs.py:Corridor-v0", {}, "write my_env:Name"),
        ("toy_envs:Coridor-v0", {}, "Did you mean 'Corridor-v0'"),
        ("toy_envs:Faulty-v0", {}, "needs a value for 'fault'."),
        (CORRIDOR, {"env_kwargs.lenght": 3}, "no argument 'lenght'. Did you mean 'length'"),
        ("MiniGrid-Empty-5x5-v0", {"env_kwargs.max_step": 3}, "Did you mean 'max_steps'"),
        (CORRIDOR, {"wrappers": ["gymnasium.wrappers.TimeLimt"]}, "Did you mean 'TimeLimit'"),
        (CORRIDOR, {"wrappers": ["gymnasium.wrappers.TimeLimit"]}, "max_episode_steps"),
        (CORRIDOR, {"wrappers": ["nowhere.Wrapper"]}, "There is no module 'nowhere'"),
        (CORRIDOR, {"learner.network.encoder": "toy_encoders:NotFlat"}, "it returned [3, 1, 1]"),
        (CORRIDOR, {"learner.network.encoder": "toy_encoders:WrongInput"}, "shape [3, 1]"),
        (
            "toy_envs:AnySpaces-v0",
            {"env_kwargs.observation": "sequence", "env_kwargs.action": "box"},
            "cannot use a Sequence observation space",
        ),
    ],
)
def test_a_wrong_request_names_its_cause(env, settings, message):
    with pytest.raises(InputError) as error:
        recipe_for(env, settings)
    assert message in str(error.value)


def test_a_constructor_may_take_its_arguments_as_keywords_of_its_own():
    assert recipe_for("toy_envs:Configured", {"env_kwargs.size": 4}).facts.parts


def test_an_installed_package_that_would_register_an_id_is_named(monkeypatch):
    Path("mazes-1.dist-info").mkdir()
    Path("mazes-1.dist-info/METADATA").write_text("Name: mazes\nRequires-Dist: gymnasium>=1\n")
    Path("mazes-1.dist-info/RECORD").write_text("my_mazes.py,,\n")
    Path("my_mazes.py").write_text('register(f"Hedge/{name}-v0")')
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(InputError, match="write my_mazes:Hedge/Pong-v5"):
        recipe_for("Hedge/Pong-v5")

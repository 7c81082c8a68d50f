import os
from pathlib import Path

import numpy as np
import pytest
import toy_envs
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from support import ROOT, recipe_for

from kinlore.api.agent import Agent
from kinlore.api.agent_file import AgentHeader, SavedAgent
from kinlore.api.onnx_file import export_onnx
from kinlore.base.errors import InputError
from kinlore.base.tensors import section
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms.trainer import AgentConfig, trainer_class
from kinlore.learn.device import CPU
from kinlore.learn.policy import action_noise

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when ONNX Runtime loads.
EVERYTHING = spaces.Dict({k: toy_envs.OBSERVATIONS[k] for k in ("vector", "nested")})


def after_one_update(env, settings):
    """Its normalisers have seen something, and its weights are shaken so that actions vary."""
    recipe = recipe_for(env, {"learner.num_envs": 2} | settings)
    with open_batch(recipe, 2) as batch:
        config = AgentConfig(seed=0, hyperparameters=recipe.settings.learner.hyperparameters())
        trainer = trainer_class(recipe, CPU)(batch, [config], CPU)
        trainer.learn_once(16)
        (state,) = trainer.states()
    for name in trainer.trained_names():
        state[name] += np.random.default_rng(0).normal(0, 0.05, state[name].shape)
    header = AgentHeader(
        study="study", agent="g1-a0", steps_lived=16, hyperparameters={}, scores={}, versions={},
        settings=recipe.settings, source=recipe.source, facts=recipe.facts,
    )  # fmt: skip
    return SavedAgent(header, section("network", state))


def plays_the_same(saved, *, sampled=False):
    import onnxruntime

    file, agent = Path("agent.onnx"), Agent(saved, allowed=None)
    names = export_onnx(saved, file, sampled=sampled)
    assert str(ROOT).encode() not in file.read_bytes()
    session, played = onnxruntime.InferenceSession(file), []
    for size in (1, 70):
        observations, rng = batch_space(agent.observation_space, size), np.random.default_rng(size)
        observations.seed(0)
        agent.reset(size)
        memory = np.zeros((size, saved.header.settings.learner.network.memory), np.float32)
        for _ in range(3):
            seen, mask = observations.sample(), None
            if saved.header.facts.masks:
                mask = np.random.default_rng(0).random((size, sum(agent._actions.choices))) < 0.5
                mask[:, agent._actions._offsets[:-1]] = True
            inputs = agent.onnx_inputs(seen, mask=mask) | {"memory": memory}
            inputs["noise"] = action_noise(agent._actions, rng, size)
            actions, *memories = session.run(None, {name: inputs[name] for name in names})
            memory = memories[0] if memories else memory
            expected = agent.act(seen, mask=mask, deterministic=not sampled)
            np.testing.assert_allclose(actions, expected, rtol=1e-3, atol=1e-3, strict=True)
            played += actions.tolist()
    assert len(set(map(str, played))) > 1


def test_nested_observations_and_memory_give_the_same_actions(monkeypatch):
    monkeypatch.setitem(toy_envs.OBSERVATIONS, "everything", EVERYTHING)
    settings = {"env_kwargs.observation": "everything", "env_kwargs.action": "box"}
    plays_the_same(
        after_one_update("toy_envs:AnySpaces-v0", settings | {"learner.network.memory": 8})
    )


def test_masked_actions_are_sampled_as_the_agent_samples_them():
    plays_the_same(after_one_update("toy_envs:Masked-v0", {}), sampled=True)
    Path("other.onnx").write_text("mine")
    with pytest.raises(InputError, match="it exists, and is not an agent exported as ONNX"):
        export_onnx(None, Path("other.onnx"))


def test_sac_samples_the_same_actions():
    settings = {"learner.algorithm": "sac", "learner.network.hidden": [8, 8]}
    plays_the_same(after_one_update("goal_envs:Reach-v0", settings), sampled=True)

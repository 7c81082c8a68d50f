"""What the tests of the learner share."""

import numpy as np
import torch
from support import recipe_for

from kinlore.base.tensors import pack, unpack
from kinlore.config.settings import Hyperparameters
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms.demonstrations import replay_corpus
from kinlore.learn.algorithms.trainer import AgentConfig, trainer_class
from kinlore.learn.device import CPU
from kinlore.learn.networks.actor_critic import use_one_thread
from kinlore.learn.networks.recurrent import RecurrentState

SMALL = {"learner.num_envs": 3, "learner.rollout_steps": 11, "learner.epochs": 2}


def config(seed=1, **hyperparameters):
    return AgentConfig(
        seed=seed, hyperparameters=Hyperparameters(**hyperparameters), most_reported=5
    )


def group_for(name, configs, settings=None, compute=CPU):
    use_one_thread()
    recipe = recipe_for(name, SMALL | (settings or {}))
    env = open_batch(recipe, len(configs) * recipe.settings.learner.num_envs)
    return trainer_class(recipe, compute)(env, configs, compute)


def trainer_for(name, settings=None, state=None, compute=CPU, **hyperparameters):
    trainer = group_for(name, [config(**hyperparameters)], settings, compute)
    if state:
        trainer.load_states([unpack(state)[0]])
    return trainer


def learn(trainer, start, target):
    """Return the first agent's checkpoint."""
    trainer.steps_taken = start
    while trainer.steps_taken < target:
        trainer.learn_once(trainer.next_rollout(target - trainer.steps_taken))
    return pack(trainer.states()[0], {})


def think(trainer, observations):
    tensors = [torch.as_tensor(part)[None] for part in observations]
    return trainer.network(
        tensors, RecurrentState(trainer.network.blank_memories(len(observations[0])))
    )


def shown_to(trainer, *discoveries):
    return replay_corpus(trainer.env.recipe, discoveries)[0]


def assert_alike(first, second, atol=2e-4):
    """Compare two checkpoints, allowing for rounding."""
    assert first.keys() == second.keys()
    for name in first:
        if name not in ("episodes/actions", "episodes/snapshots"):  # These are compressed.
            np.testing.assert_allclose(first[name], second[name], 1e-3, atol, err_msg=name)

"""Play the policy for a fixed number of steps in every copy of the environment."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kinlore.base.tensors import Array
from kinlore.envs.batch import BatchEnv
from kinlore.envs.codec import Observations
from kinlore.learn.network import Network


@dataclass(frozen=True, slots=True)
class Rollout:
    """Arrays are [steps, envs, ...]."""

    observations: Observations
    masks: Array | None
    memories: Array  # Before each step.
    actions: Array  # As sampled, before any clipping or sticking.
    rewards: Array
    terminated: Array  # With `atari.episodic_life`, these two count a lost life too.
    ended: Array
    # A step leads to the next step's observation, except where this is true: at an episode's
    # end, and at the rollout's. What those led to is in the last two fields, in order.
    breaks: Array
    last_observations: Observations
    last_memories: Array


def collect(
    env: BatchEnv,
    network: Network,
    memory: Array,
    steps: int,
    rng: np.random.Generator,
    restart: Callable[[Array], None],
) -> Rollout:
    """`restart` is given the rows whose episodes ended, and must reset them.

    `memory` is updated in place.
    """
    observations = [np.empty((steps, *part.shape), part.dtype) for part in env.observations]
    masks = None if env.masks is None else np.empty((steps, *env.masks.shape), bool)
    memories = np.empty((steps, *memory.shape), memory.dtype)
    setbacks = np.zeros((steps, env.size), bool)
    actions, outcomes, last = [], [], []
    for step in range(steps):
        for stored, current in zip(observations, env.observations, strict=True):
            stored[step] = current
        if masks is not None:
            masks[step] = env.masks
        memories[step] = memory
        chosen, memory[:] = network.act(env.observations, env.masks, memory, rng)
        actions.append(chosen)
        executed = env.as_played(env.rows, env.actions.to_executed(chosen), rng)
        outcomes.append(env.step(env.rows, executed))
        setbacks[step] = env.setbacks
        ended = env.rows[outcomes[-1].ended]
        if len(broken := env.rows if step == steps - 1 else ended):
            last.append([array[broken] for array in (*env.observations, memory)])
        if len(ended):
            restart(ended)
            memory[ended] = 0
    rewards, terminated, truncated = map(np.stack, zip(*outcomes, strict=True))
    breaks = terminated | truncated
    breaks[-1] = True
    terminated |= setbacks & env.recipe.settings.atari.episodic_life
    *last_observations, last_memories = map(np.concatenate, zip(*last, strict=True))
    return Rollout(
        observations=observations,
        masks=masks,
        memories=memories,
        actions=np.stack(actions),
        rewards=rewards,
        terminated=terminated,
        ended=terminated | truncated,
        breaks=breaks,
        last_observations=last_observations,
        last_memories=last_memories,
    )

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
    actions: Array  # As sampled, before any clipping.
    rewards: Array
    terminated: Array
    ended: Array
    # A step leads to the next step's observation, except where this is true: at an episode's
    # end, and at the rollout's. What those led to is in `last_observations`, in order.
    breaks: Array
    last_observations: Observations


def collect(
    env: BatchEnv,
    network: Network,
    steps: int,
    rng: np.random.Generator,
    restart: Callable[[Array], None],
) -> Rollout:
    """`restart` is given the rows whose episodes ended, and must reset them."""
    observations = [np.empty((steps, *part.shape), part.dtype) for part in env.observations]
    masks = None if env.masks is None else np.empty((steps, *env.masks.shape), bool)
    actions, outcomes, last = [], [], []
    for step in range(steps):
        for stored, current in zip(observations, env.observations, strict=True):
            stored[step] = current
        if masks is not None:
            masks[step] = env.masks
        actions.append(network.act(env.observations, env.masks, rng))
        outcomes.append(env.step(env.rows, env.actions.to_executed(actions[-1])))
        ended = env.rows[outcomes[-1].ended]
        if len(broken := env.rows if step == steps - 1 else ended):
            last.append([part[broken] for part in env.observations])
        if len(ended):
            restart(ended)
    rewards, terminated, truncated = map(np.stack, zip(*outcomes, strict=True))
    breaks = terminated | truncated
    breaks[-1] = True
    return Rollout(
        observations=observations,
        masks=masks,
        actions=np.stack(actions),
        rewards=rewards,
        terminated=terminated,
        ended=terminated | truncated,
        breaks=breaks,
        last_observations=[np.concatenate(part) for part in zip(*last, strict=True)],
    )

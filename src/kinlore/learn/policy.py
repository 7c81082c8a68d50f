"""What a group's networks have in common, whether PyTorch runs them or the fused kernels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.config.settings import Learner
from kinlore.envs.actions import Actions

# Lends the weights, two moments and step counts that an optimiser changes in place of its own.
SharedAdam = Callable[[], AbstractContextManager[Sequence[Array]]]


class Policy(Protocol):
    agents: int

    def act(
        self, observations: list[Array], masks: Array | None, memories: Array,
        rng: np.random.Generator | None,
    ) -> tuple[Array, Array]:  # fmt: skip
        """Take [agents, batch, ...]. Return actions in the policy's terms, and the new memories.

        Actions are sampled, with the same noise for each agent, or without `rng` the most likely.
        """


def action_noise(actions: Actions, rng: np.random.Generator, *shape: int) -> Array:
    """Normal for real actions. Otherwise Gumbel's, with which the highest logit is a sample."""
    if actions.space.continuous:
        return rng.standard_normal((*shape, actions.space.width), np.float32)
    waits = rng.standard_exponential((*shape, sum(actions.choices)), np.float32)
    return -np.log(waits + np.float32(1e-30))


def rollout_noise(
    actions: Actions, rng: np.random.Generator, steps: int, copies: int, correlation: float
) -> Array:
    """Return [steps, copies, width]. Each step's alone is distributed as the policy expects.

    Noise that lasts takes real actions further afield than noise that cancels (arXiv 2312.11091).
    """
    noise = action_noise(actions, rng, steps, copies)
    if correlation and actions.space.continuous:
        noise[1:] *= (1 - correlation**2) ** 0.5
        for step in range(1, steps):
            noise[step] += correlation * noise[step - 1]
    return noise


def epochs_and_minibatches(learner: Learner, steps: int) -> tuple[int, int]:
    if learner.traits.single_step:
        return 1, 1
    return learner.epochs, max(1, round(steps / learner.minibatch_size))


def diverged() -> WorkError:
    return WorkError(
        "Learning diverged: the network's numbers became NaN or infinite. Lower learner.lr, or "
        "check the size of the environment's rewards and observations.",
        "diverged",
    )


def misfit(details: object) -> WorkError:
    message = f"The saved weights do not fit the network; has its code changed?\n{details}"
    return WorkError(message, "corrupt_file")

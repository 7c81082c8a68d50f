"""The equations of PPO and imitation, as pure functions."""

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array


def advantages(
    rewards: Array, values: Array, next_values: Array, terminated: Array, ended: Array,
    *, gamma: float, gae_lambda: float,
) -> Array:  # fmt: skip
    """Return generalised advantage estimates (arXiv 1506.02438). All are [steps, envs].

    `next_values` values what each step led to, before any reset. So a time limit stops the sum
    but still counts the state that it interrupted, where a termination counts nothing.
    """
    estimates = rewards + gamma * next_values * ~terminated - values
    decay = gamma * gae_lambda * ~ended
    for step in range(len(estimates) - 2, -1, -1):
        estimates[step] += decay[step] * estimates[step + 1]
    return estimates


def discounted_returns(rewards: Array, gamma: float) -> Array:
    """Return the discounted sum of rewards from each step of one episode to its end."""
    totals, total = [], 0.0
    for reward in reversed(rewards.tolist()):
        total = reward + gamma * total
        totals.append(total)
    return np.array(totals[::-1])


def clipped_policy_loss(log_ratios: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """PPO's objective (arXiv 1707.06347), negated."""
    ratios = log_ratios.exp()
    clipped = ratios.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratios * advantage, clipped * advantage).mean()

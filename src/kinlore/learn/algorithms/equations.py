"""The equations of PPO and imitation, as pure functions."""

import torch
from torch import Tensor


def advantages(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, ended: Tensor,
    *, gamma: Tensor | float, gae_lambda: Tensor | float,
) -> Tensor:  # fmt: skip
    """Return generalised advantage estimates (arXiv 1506.02438). All are [agents, steps, envs].

    `next_values` values what each step led to, before any reset. So a time limit stops the sum
    but still counts the state that it interrupted, where a termination counts nothing.
    """
    estimates = rewards + gamma * next_values * ~terminated - values
    steps, decays = estimates.unbind(1), (gamma * gae_lambda * ~ended).unbind(1)
    for step in range(len(steps) - 2, -1, -1):
        steps[step].addcmul_(decays[step], steps[step + 1])
    return estimates


def standardised(advantages: Tensor) -> Tensor:
    """Give each agent's [steps, envs] a mean of 0 and a spread of 1."""
    spread, mean = torch.std_mean(advantages, dim=(1, 2), correction=0, keepdim=True)
    return (advantages - mean) / (spread + 1e-8)


def ceilings(advantages: Tensor, clip_range: Tensor) -> Tensor:
    """Return the most that PPO's clip lets each step gain."""
    return advantages + clip_range * advantages.abs()


def clipped_gains(log_ratios: Tensor, advantages: Tensor, ceilings: Tensor) -> Tensor:
    """PPO's objective (arXiv 1707.06347), for each step."""
    return (log_ratios.exp() * advantages).clamp(max=ceilings)

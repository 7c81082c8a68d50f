"""Where a group plays: every copy steps at once, and one whose episode ends starts anew.

Each agent has a block of the environment's rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.envs.batch import BatchEnv, Outcome
from kinlore.envs.sticky import as_played
from kinlore.learn.networks.actor_critic import diverged
from kinlore.learn.transfer import download, upload


class RandomDraws(NamedTuple):
    """Drawn before a rollout, from each agent's own stream: [steps, rows]."""

    seeds: Array  # Of the episode that begins if this step ends one.
    sticky: Array  # Uniform, for Atari's sticky actions.


class Transitions(NamedTuple):
    """Arrays are [steps, rows]."""

    outcome: Outcome
    setbacks: Array
    # A step leads to the next step's observation, except at a break: an episode's end, or the
    # rollout's. What those led to is here, in the order of the breaks.
    last_observations: list[Tensor]


OnEnd = Callable[[Array], None]  # Given rows whose episodes have ended, before they are reset.


class HostStepper:
    """For any environment. Its tensors are [agents, copies, ...]."""

    def __init__(self, env: BatchEnv, agents: int, device: torch.device, on_end: OnEnd) -> None:
        self._env, self._agents, self._device, self._on_end = env, agents, device, on_end
        self.observations = [self._by_agent(part) for part in env.observations]
        self.masks = None if env.masks is None else self._by_agent(env.masks)

    def begin(self, draws: RandomDraws) -> None:
        self._draws = draws
        self._outcomes: list[tuple[Array, ...]] = []
        self._last: list[list[Array]] = []

    def step(self, actions: Tensor) -> Tensor:
        """Return which copies ended an episode."""
        env, draws, step = self._env, self._draws, len(self._outcomes)
        chosen = download(actions).reshape(env.size, -1)
        if chosen.dtype.kind == "f" and not np.isfinite(chosen).all():
            raise diverged()  # Or the environment would take the blame.
        executed = as_played(env, env.rows, env.actions.to_executed(chosen), draws.sticky[step])
        outcome = env.step(env.rows, executed)
        self._outcomes.append((*outcome, env.setbacks.copy()))
        flags = outcome.ended
        ended = env.rows[flags]
        if len(broken := env.rows if step + 1 == len(draws.seeds) else ended):
            self._last.append([part[broken] for part in env.observations])
        if len(ended):
            self._on_end(ended)
            env.reset(ended, draws.seeds[step, ended])
        return self._by_agent(flags)

    def finish(self) -> Transitions:
        *outcome, setbacks = map(np.stack, zip(*self._outcomes, strict=True))
        last = [upload(np.concatenate(p), self._device) for p in zip(*self._last, strict=True)]
        return Transitions(Outcome(*outcome), setbacks, last)

    def _by_agent(self, array: Array) -> Tensor:
        return torch.from_numpy(array.reshape(self._agents, -1, *array.shape[1:]))

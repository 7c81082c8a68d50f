"""Where a group plays: every copy steps at once, and one whose episode ends starts anew.

Each agent has a block of the environment's rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from kinlore.base.tensors import Array, padded
from kinlore.envs.batch import BatchEnv, Outcome
from kinlore.envs.sticky import as_played
from kinlore.learn.collect.backward import BackwardStarts


class RandomDraws(NamedTuple):
    """Drawn before a rollout, from each agent's own stream: [steps, rows]."""

    seeds: Array  # Of the episode that begins if this step ends one.
    sticky: Array  # Uniform, for Atari's sticky actions.

    @classmethod
    def of(cls, rngs: Sequence[np.random.Generator], seeds: range, *shape: int) -> Self:
        starts = np.concatenate([rng.integers(seeds.start, seeds.stop, shape) for rng in rngs], 1)
        return cls(starts, np.concatenate([rng.random(shape) for rng in rngs], 1))


class Transitions(NamedTuple):
    """What a rollout's actions led to. The first four are [agents, steps, copies]."""

    rewards: Array
    terminated: Array  # With `atari.episodic_life`, these two count a lost life too.
    ended: Array
    # A step leads to the next step's observation, except at an episode's end or the rollout's.
    breaks: Array
    # [agents, most breaks]: each break's index among its agent's steps, and its row of the next.
    last_places: Array
    last_rows: Array
    last_observations: list[Any]

    @classmethod
    def of(cls, outcome: Outcome, lost_lives: Array, last: list[Any], agents: int) -> Self:
        """Take [steps, rows] arrays, and what each break led to, in their order."""

        def by_agent(array: Array) -> Array:
            return np.ascontiguousarray(array.reshape(len(breaks), agents, -1).swapaxes(0, 1))

        breaks, terminated = outcome.ended, outcome.terminated | lost_lives
        breaks[-1] = True
        own_breaks, orders = by_agent(breaks), by_agent(breaks.cumsum() - 1).reshape(agents, -1)
        places = padded([own.ravel().nonzero()[0] for own in own_breaks])
        return cls(
            by_agent(outcome.rewards), by_agent(terminated), by_agent(outcome.ended | lost_lives),
            own_breaks, places, orders[np.arange(agents)[:, None], places], last,
        )  # fmt: skip


OnEnd = Callable[[Array], None]  # Given rows whose episodes have ended, before they are reset.


class HostStepper:
    """For any environment. Its arrays are [agents, copies, ...]."""

    def __init__(
        self, env: BatchEnv, agents: int, on_end: OnEnd, backward: Sequence[BackwardStarts] = ()
    ) -> None:
        self._env, self._agents, self._on_end, self._backward = env, agents, on_end, backward
        self._lives_end = env.recipe.settings.atari.episodic_life
        self.observations = [self._by_agent(part) for part in env.observations]
        self.masks = None if env.masks is None else self._by_agent(env.masks)

    def begin(self, draws: RandomDraws) -> None:
        self._draws, self._step = draws, 0
        self._rewards = np.empty(draws.seeds.shape)
        self._terminated, self._truncated, self._lost = np.zeros((3, *draws.seeds.shape), bool)
        self._last: list[list[Array]] = []

    def step(self, actions: Array) -> Array:
        """Return which rows ended an episode."""
        env, draws, step = self._env, self._draws, self._step
        executed = env.actions.to_executed(actions.reshape(env.size, -1))
        outcome = env.step(env.rows, as_played(env, env.rows, executed, draws.sticky[step]))
        for starts in self._backward:
            starts.cut_short(outcome)
        self._rewards[step], self._terminated[step], self._truncated[step] = outcome
        if self._lives_end:
            self._lost[step] = env.setbacks
        self._step, flags = step + 1, outcome.ended
        self._note_breaks(flags)
        return flags

    def _note_breaks(self, flags: Array) -> None:
        """Take which rows' episodes the last step ended."""
        env, seeds, (ended,) = self._env, self._draws.seeds, flags.nonzero()
        if len(broken := env.rows if self._step == len(seeds) else ended):
            self._last.append([part[broken] for part in env.observations])
        if len(ended):
            self._on_end(ended)
            moved = [(each, row) for each in self._backward for row in each.rows[flags[each.rows]]]
            for starts, row in moved:
                starts.note_end(row)
            env.reset(ended, seeds[self._step - 1, ended])
            for starts, row in moved:
                starts.begin(row)

    def finish(self) -> Transitions:
        outcome = Outcome(self._rewards, self._terminated, self._truncated)
        last = [np.concatenate(pieces) for pieces in zip(*self._last, strict=True)]
        return Transitions.of(outcome, self._lost, last, self._agents)

    def _by_agent(self, array: Array) -> Array:
        return array.reshape(self._agents, -1, *array.shape[1:])

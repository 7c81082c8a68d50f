"""The one interface through which learning, scouting and replay step an environment."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from kinlore.base.seeds import stream
from kinlore.base.stopwatch import Stopwatch
from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.settings import Settings
from kinlore.envs.actions import Actions
from kinlore.envs.codec import allocate
from kinlore.envs.time_limit import raised_limit


@dataclass(frozen=True, slots=True)
class EnvRecipe:
    settings: Settings
    source: Source
    facts: EnvFacts
    replays: bool = False  # If so, a used copy is as good as a new one.
    pulse: Callable[[], None] = lambda: None  # Called after each step, as a sign of life.
    watch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def raised_limit(self) -> int | None:
        return raised_limit(self.settings, self.facts)


class Outcome(NamedTuple):
    rewards: Array
    terminated: Array
    truncated: Array

    @property
    def ended(self) -> Array:
        return self.terminated | self.truncated


@dataclass(frozen=True, slots=True)
class SavedState:
    """A point in an episode. Without a snapshot, the way back to it is to replay its actions."""

    seed: int
    actions: Array
    total: float
    snapshot: bytes | None


class BatchEnv(ABC):
    """Copies of an environment, addressed by row.

    Nothing resets by itself. After a step that ends an episode, the row holds that episode's
    last observation until the caller resets it, always with a seed.
    """

    exact_state = False  # Whether equal `state_keys` prove equal states.
    snapshot_format = ""  # Empty if it takes none. A stored snapshot of another is not used.

    def __init__(self, recipe: EnvRecipe, size: int) -> None:
        self.recipe = recipe
        self.size = size
        self.rows = np.arange(size)
        self.actions = Actions(recipe.facts.action)
        self.observations = allocate(recipe.facts.parts, size)
        self.masks = (
            np.ones((size, sum(self.actions.choices)), bool) if recipe.facts.masks else None
        )
        self.seeds = np.zeros(size, np.int64)
        self.lengths = np.zeros(size, np.int64)
        self.returns = np.zeros(size)
        self.setbacks = np.zeros(size, bool)  # Whether the last step cost a life.
        self.last_setbacks = np.zeros(size, np.int64)  # The episode's length then, or 0.
        self.steps_taken = 0
        self.episodes_cut = 0  # By `max_episode_steps`, when the environment would have gone on.
        self._longest = 0  # Of the episodes that the last step went on with.
        self._history = np.zeros((size, 64, recipe.facts.action.width), self.actions.dtype)

    def reset(self, rows: Array, seeds: Sequence[int] | Array) -> None:
        self.note_reset(rows, seeds)
        with self.recipe.watch.phase("environment"):
            self._reset(rows)

    def step(self, rows: Array, actions: Array) -> Outcome:
        """Execute `actions`, which is [len(rows), width]."""
        outer = self.recipe.watch.switch("environment")  # A `with` would show in a twin's speed.
        self.note_actions(rows, actions)
        outcome = self.note_outcome(rows, self._step(rows, actions))
        self.recipe.watch.switch(outer)
        return outcome

    # These three only keep the books, so they also serve for steps that a device took.

    def note_reset(self, rows: Array, seeds: Sequence[int] | Array) -> None:
        self.seeds[rows] = seeds
        self.lengths[rows] = 0
        self.returns[rows] = 0
        self.last_setbacks[rows] = 0

    def note_actions(self, rows: Array, actions: Array) -> None:
        lengths = self.lengths[index := self._index(rows)]
        self._longest = max(lengths.tolist()) + 1
        self._reserve(self._longest)
        self._history[rows, lengths] = actions
        self.lengths[index] += 1

    def note_outcome(self, rows: Array, outcome: Outcome) -> Outcome:
        self.returns[self._index(rows)] += outcome.rewards
        self.steps_taken += len(rows)
        if self.recipe.facts.atari:
            lost = rows[self.setbacks[rows]]
            self.last_setbacks[lost] = self.lengths[lost]
        if self._longest >= (limit := self.recipe.settings.max_episode_steps):
            at_limit = self.lengths[rows] >= limit
            self.episodes_cut += int((at_limit & ~outcome.ended).sum())
            outcome = outcome._replace(truncated=outcome.truncated | at_limit)
        return outcome

    def previous_actions(self, rows: Array) -> Array:
        """Return each row's last action, or zeros at the start of an episode."""
        lengths = self.lengths[rows]
        return self._history[rows, lengths - 1] * (lengths > 0)[:, None]

    def masks_of(self, rows: Array) -> Array | None:
        return None if self.masks is None else self.masks[rows]

    def actions_of(self, row: int) -> Array:
        return self._history[row, : self.lengths[row]].copy()

    def measures(self, row: int) -> dict[str, float]:
        """Return the metrics of the episode that just ended."""
        return {"return": float(self.returns[row]), "length": float(self.lengths[row])}

    def state_keys(self, rows: Array) -> Array:
        """Return a hash of all that is known of each row's state."""
        return hash_rows([part[rows] for part in self.observations])

    def random_streams(self) -> list[str]:
        """Return the state of each copy's `np_random`, to compare, if it has one."""
        return []

    def landmarks(self, rows: Array, *, fine: bool) -> list[Array] | None:
        """Return what tells places apart, if the adapter knows better than the observation."""
        return None

    def saved_state(self, row: int) -> SavedState:
        return SavedState(
            int(self.seeds[row]),
            self.actions_of(row),
            float(self.returns[row]),
            self._snapshot(row),
        )

    def restore(self, rows: Array, saved_states: Sequence[SavedState]) -> None:
        """Go back to saved states. Observations may be out of date until the next step."""
        snapshots = [
            saved_state.snapshot for saved_state in saved_states if saved_state.snapshot is not None
        ]
        if len(snapshots) < len(saved_states):
            self._replay_to(rows, saved_states)
            return
        lengths = [len(saved_state.actions) for saved_state in saved_states]
        self._reserve(max(lengths))
        self.lengths[rows] = lengths
        self.seeds[rows] = [saved_state.seed for saved_state in saved_states]
        self.returns[rows] = [saved_state.total for saved_state in saved_states]
        for row, length, saved_state in zip(rows.tolist(), lengths, saved_states, strict=True):
            self._history[row, :length] = saved_state.actions
        with self.recipe.watch.phase("environment"):
            self._restore(rows, snapshots)

    def set_observations(self, rows: Array, observations: Sequence[Array]) -> None:
        """Give restored rows what they saw, which a stack of frames goes on from."""
        for part, seen in zip(self.observations, observations, strict=True):
            part[rows] = seen

    def _replay_to(self, rows: Array, saved_states: Sequence[SavedState]) -> None:
        self.reset(rows, [saved_state.seed for saved_state in saved_states])
        lengths = np.array([len(saved_state.actions) for saved_state in saved_states])
        for step in range(lengths.max()):
            going = np.flatnonzero(lengths > step)
            actions = np.stack([saved_states[index].actions[step] for index in going.tolist()])
            lengths[going[self.step(rows[going], actions).ended]] = 0
            if not (lengths > step + 1).any():
                return

    def _index(self, rows: Array) -> Array | slice:
        """A rollout steps every row, and a slice costs a fraction of what an array index does."""
        return slice(None) if rows is self.rows else rows

    def _reserve(self, length: int) -> None:
        if length > self._history.shape[1]:
            self._history = np.pad(self._history, ((0, 0), (0, length), (0, 0)))

    @abstractmethod
    def _reset(self, rows: Array) -> None: ...

    @abstractmethod
    def _step(self, rows: Array, actions: Array) -> Outcome: ...

    def _snapshot(self, row: int) -> bytes | None:
        return None

    def _restore(self, rows: Array, snapshots: Sequence[bytes]) -> None:
        raise TypeError(f"{type(self).__name__} takes no snapshots")

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def hash_rows(arrays: Sequence[Array]) -> Array:
    """Return one 64-bit key for each row, over the bytes of all the arrays."""
    flat = [np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8) for array in arrays]
    padding = np.zeros((len(flat[0]), -sum(array.shape[1] for array in flat) % 4), np.uint8)
    words = np.concatenate([*flat, padding], axis=1).view(np.uint32)
    return words.astype(np.uint64) @ hash_multipliers(words.shape[1])


@functools.lru_cache(maxsize=16)
def hash_multipliers(count: int) -> Array:
    return stream("hash").integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)

"""An off-policy agent's past steps."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts
from kinlore.config.sac import LARGEST_STORED, buffer_columns
from kinlore.envs.codec import Observations


class Steps(NamedTuple):
    """Rows of a buffer: runs of one episode's steps, each followed by the observation it led to."""

    observations: Observations
    actions: Array
    rewards: Array
    terminated: Array
    ahead: Array  # The rows that follow in the same run. One with none is no step.


class ReplayBuffer:
    """A ring, in which a step's next observation is the next row's. Row 0 is the oldest.

    To halve their size, float64 observations are kept as float32 distances from the first.
    """

    def __init__(self, facts: EnvFacts, capacity: int) -> None:
        self._capacity, self._first, self.size = capacity, 0, 0
        # The system gives these memory only as they fill.
        self._columns = {
            name: np.zeros((capacity, *shape), dtype)
            for name, (dtype, shape) in buffer_columns(facts).items()
        }
        self._seen = [self._columns[f"seen/{index}"] for index in range(len(facts.parts))]
        self._origins = {
            index: np.zeros(part.width)
            for index, part in enumerate(facts.parts)
            if part.kept_as == "float64" and self._seen[index].dtype == np.float32
        }

    def add(self, steps: Steps) -> None:
        seen = [part.reshape(len(part), -1) for part in steps.observations]
        for index, origin in self._origins.items():
            if not self.size:
                origin[:] = seen[index][0]
            seen[index] = (seen[index] - origin).clip(-LARGEST_STORED, LARGEST_STORED)
        count = len(steps.ahead)
        places = (self._first + self.size + np.arange(count)) % self._capacity
        steps = steps._replace(rewards=steps.rewards.clip(-LARGEST_STORED, LARGEST_STORED))
        for column, values in zip(self._columns.values(), [*seen, *steps[1:]], strict=True):
            column[places] = values
        self._first = (self._first + max(0, self.size + count - self._capacity)) % self._capacity
        self.size = min(self.size + count, self._capacity)

    def steps(self, rows: Array) -> Steps:
        rest = (self._take(self._columns[name], rows) for name in Steps._fields[1:])
        return Steps(self.observations(rows), *rest)

    def observations(self, rows: Array) -> Observations:
        return [self.part(index, rows) for index in range(len(self._seen))]

    def part(self, index: int, rows: Array) -> Array:
        values = self._take(self._seen[index], rows)
        return values + self._origins[index] if index in self._origins else values

    def arrays(self) -> dict[str, Array]:
        """Until the ring is full, these are the buffer's own memory."""
        return {
            name: np.roll(column, -self._first, axis=0) if self._first else column[: self.size]
            for name, column in self._columns.items()
        } | {f"origin/{index}": origin for index, origin in self._origins.items()}

    def load_arrays(self, arrays: Mapping[str, Array]) -> None:
        self._first, self.size = 0, len(arrays["ahead"])
        for name, column in self._columns.items():
            column[: self.size] = arrays[name]
        for index, origin in self._origins.items():
            origin[:] = arrays[f"origin/{index}"]

    def _take(self, column: Array, rows: Array) -> Array:
        return column[: self.size].take(rows + self._first, axis=0, mode="wrap")


def as_runs(
    seen: Observations, actions: Array, rewards: Array, terminated: Array,
    breaks: Array, last: Observations,
) -> Steps:  # fmt: skip
    """Take steps in the order played. `last` has what each of those that `breaks` flags led to."""
    ends = np.flatnonzero(breaks) + 1
    last_rows = ends + np.arange(len(ends))
    ahead = np.repeat(last_rows, np.diff(last_rows, prepend=-1)) - np.arange(last_rows[-1] + 1)
    return Steps(
        [np.insert(part, ends, own, axis=0) for part, own in zip(seen, last, strict=True)],
        np.insert(actions, ends, 0, axis=0),
        np.insert(rewards, ends, 0),
        np.insert(terminated, ends, 0),
        ahead,
    )

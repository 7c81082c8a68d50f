"""Marks of where a scout has been, by which an audit can tell that it searched."""

from collections.abc import Collection
from typing import Any

from kinlore.base.seeds import derive_seed

MOST_MARKS = 256
_FIRST_SEEDS = 32
_GROWTH = 1.3  # Of the steps between marks, so that a unit of any length leaves few.


class Trail:
    def __init__(self) -> None:
        self.solved = 0
        self.lacks_kernels = False  # It then searches in another order, or with no policy.
        self._marks: dict[int, None] = {}
        self.seeds: list[int] = []
        self._due = 0

    @property
    def marks(self) -> tuple[int, ...]:
        return tuple(self._marks)[:MOST_MARKS]

    def note(self, steps: int, seed: int, cells: Collection[int], *, solved: int) -> None:
        """Take the search's state before each burst: its seed, and the keys of its cells."""
        self.solved = solved
        if len(self.seeds) < _FIRST_SEEDS and seed not in self.seeds:
            self.seeds.append(int(seed))
            self._marks[derive_seed(int(seed))] = None  # However its search goes.
        if steps >= self._due:
            self._due = int(steps * _GROWTH) + 1
            state = seed, steps, len(cells), min(cells, default=0)
            self._marks[derive_seed(*map(int, state))] = None

    def state(self) -> list[Any]:
        return [list(self._marks), self.seeds, self._due]

    def restore(self, state: list[Any]) -> None:
        marks, self.seeds, self._due = state
        self._marks = dict.fromkeys(marks)

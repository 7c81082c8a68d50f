"""A frontier: the best known way to each cell of one seed, and how often each was seen."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kinlore.base.tensors import Array, pack, prefixed, section, unpack
from kinlore.corpus.explore.cells import DETAILS, Cells
from kinlore.envs.batch import BatchEnv, SavedState
from kinlore.envs.saved_states import saved_states_from_arrays, saved_states_to_arrays

_MOST_BYTES = 256 * 2**20
_BYTES_PER_CELL = 1000  # Apart from its actions and snapshot.
_PATIENCE_VISITS = 200
_PATIENCE_VISITS_PER_CHOICE = 6
_BEST_SHARE = 0.85
_UNREACHED = (-math.inf, 0)


class Root(NamedTuple):
    """A verified way, whose state a verifier has cached."""

    key: int
    length: int
    name: str  # Who found it and when, such as g3-scout-0.


@dataclass(frozen=True, slots=True)
class Way:
    saved_state: SavedState
    root: Root | None  # The longest verified way that this one begins with.

    @property
    def verified_steps(self) -> int:
        return self.root.length if self.root else 0


class Frontier:
    """A cell may have visits but no way, if verifying the way would have cost too much."""

    def __init__(self, seed: int, *, fine: bool = False) -> None:
        self.seed, self.fine = seed, fine
        self.steps = 0  # Spent on it, by all scouts.
        self.visits_since_news = 0
        self.index: dict[int, int] = {}  # From a cell's key to its place in the lists.
        self.visits: list[int] = []
        self.ways: list[Way | None] = []
        self.best: Way | None = None  # The shortest way to the highest return.
        self._ranks: list[tuple[float, int]] = []
        self._details = np.zeros(DETAILS, bool)  # Untouched pages cost no memory.
        self._bytes = 0

    def is_exhausted(self, choices: int) -> bool:
        """Whether each action has had several tries from each cell, with nothing new."""
        patience = _PATIENCE_VISITS_PER_CHOICE * choices * len(self.ways)
        return self.visits_since_news > _PATIENCE_VISITS + patience

    def is_worth_keeping(self, cells: Cells, index: int) -> bool:
        """Whether a row's cell has a way already, or shows something new, which is then noted."""
        if cells.details is None:
            return True
        new = not self._details[cells.details[index]].all()
        self._details[cells.details[index]] = True
        place = self.index.get(cells.keys[index])
        return new or (place is not None and self.ways[place] is not None)

    def place(self, key: int) -> int | None:
        """Return a cell's place, adding the cell if there is room."""
        if key not in self.index and self._bytes < _MOST_BYTES:
            self.index[key], self.visits_since_news = len(self.ways), 0
            self._bytes += _BYTES_PER_CELL
            self.visits.append(0)
            self.ways.append(None)
            self._ranks.append(_UNREACHED)
        return self.index.get(key)

    def offer(self, place: int, way: Way) -> bool:
        """Keep a way if it has a higher return than the cell's, or as high in fewer steps."""
        if (rank := _rank(way)) <= self._ranks[place]:
            return False
        if self.ways[place] is None:
            self._bytes += way.saved_state.actions.nbytes + len(way.saved_state.snapshot or b"")
        elif rank[0] > max(self._ranks[place][0], 0):
            self.visits[place] = 0  # To arrive with a reward is as good as to find a new place.
        self.ways[place], self._ranks[place] = way, rank
        if self.best is None or rank > _rank(self.best):
            self.best = way
        return True

    def note(self, env: BatchEnv, rows: Array, cells: Cells, roots: list[Root | None]) -> None:
        """Count a visit by each row. `roots` has an entry for every row of the environment."""
        self.visits_since_news += len(rows)
        ranks = zip(env.returns[rows].tolist(), (-env.lengths[rows]).tolist(), strict=True)
        for index, (row, rank) in enumerate(zip(rows.tolist(), ranks, strict=True)):
            if not self.is_worth_keeping(cells, index):
                continue
            if (place := self.index.get(key := cells.keys[index])) is not None:
                self.visits[place] += 1
            elif (place := self.place(key)) is None:
                continue
            if rank > self._ranks[place]:
                self.offer(place, Way(env.saved_state(row), roots[row]))

    def choose(self, rng: np.random.Generator, count: int) -> list[Way]:
        """Favour rarely seen cells, and once rewards were earned, those with the most."""
        totals = np.array([total for total, _ in self._ranks])
        weights = np.isfinite(totals) / (1 + np.array(self.visits)) ** 2
        weights /= weights.sum()
        if totals.max() > 0:
            best = weights * (totals == totals.max())
            weights += _BEST_SHARE * (best / best.sum() - weights)
        chosen = rng.choice(len(weights), count, p=weights).tolist()
        self.visits_since_news += count
        for place in chosen:
            self.visits[place] += 1
        return [way for place in chosen if (way := self.ways[place])]

    def counts(self) -> dict[str, Array]:
        return {
            "keys": np.array(list(self.index), np.uint64),
            "visits": np.array(self.visits, np.int64),
        }

    def header(self) -> dict[str, int]:
        names = ("seed", "fine", "steps", "visits_since_news")
        return {name: getattr(self, name) for name in names}

    def to_bytes(self, env: BatchEnv) -> bytes:
        """Pack a frontier whose ways are all verified."""
        names = [way.root.name for way in self.ways if way and way.root]
        return pack(self._arrays(env), self.header() | {"names": names})

    @classmethod
    def from_bytes(cls, env: BatchEnv, data: bytes) -> Self:
        arrays, header = unpack(data)
        keys, lengths = arrays["keys"][arrays["reached"]].tolist(), arrays["ways/lengths"].tolist()
        roots = zip(keys, lengths, header["names"], strict=True)
        return cls.from_arrays(env, arrays, header | {"roots": roots})

    def to_checkpoint(self, env: BatchEnv) -> tuple[dict[str, Array], dict[str, Any]]:
        """Return all that a search needs to go on as if it had not been cut."""
        roots = [way.root for way in self.ways if way]
        best = next((n for n, way in enumerate(self.ways) if way and way is self.best), None)
        exact = {"roots": roots, "richest": best, "bytes": self._bytes}
        return self._arrays(env), self.header() | exact

    def _arrays(self, env: BatchEnv) -> dict[str, Array]:
        arrays = self.counts() | {"reached": np.array([way is not None for way in self.ways], bool)}
        arrays["details"] = np.flatnonzero(self._details).astype(np.uint32)
        saved_states = [way.saved_state for way in self.ways if way]
        return arrays | prefixed("ways", saved_states_to_arrays(env, saved_states))

    @classmethod
    def from_arrays(cls, env: BatchEnv, arrays: dict[str, Array], header: dict[str, Any]) -> Self:
        frontier = cls(header["seed"], fine=header["fine"])
        frontier._details[arrays["details"]] = True
        saved_states = saved_states_from_arrays(env, section("ways", arrays))
        ways = map(Way, saved_states, [root and Root(*root) for root in header["roots"]])
        columns = (arrays[name].tolist() for name in ("keys", "visits", "reached"))
        for key, visits, reached in zip(*columns, strict=True):
            if (place := frontier.place(key)) is None:
                break
            if reached:
                frontier.offer(place, next(ways))
            frontier.visits[place] = visits
        frontier.steps, frontier.visits_since_news = header["steps"], header["visits_since_news"]
        frontier._bytes = header.get("bytes", frontier._bytes)
        if header.get("richest") is not None:  # Of equals, it is the first that was found.
            frontier.best = frontier.ways[header["richest"]]
        return frontier


def _rank(way: Way) -> tuple[float, int]:
    return way.saved_state.total, -len(way.saved_state.actions)

"""A frontier: the best known path to each cell of one seed, and how often each was seen."""

import math
from array import array
from collections.abc import Callable, Iterable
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

Arrival = tuple[int, int, float, int]  # Its index among some cells, visits, return and length.


class Root(NamedTuple):
    """A verified path, whose state a verifier has cached."""

    key: int
    length: int
    name: str  # Who found it and when, such as g3-scout-0.


class Trajectory(NamedTuple):
    saved_state: SavedState
    root: Root | None  # The longest verified path that this one begins with.

    @property
    def verified_steps(self) -> int:
        return self.root.length if self.root else 0


class Frontier:
    """A cell may have visits but no path, if verifying the path would have cost too much."""

    def __init__(self, seed: int, *, fine: bool = False) -> None:
        self.seed, self.fine = seed, fine
        self.steps = 0  # Spent on it, by all scouts.
        self.visits_since_news = 0
        self.index: dict[int, int] = {}  # From a cell's key to its place in the lists.
        self.visits = array("q")  # Quick to index, and NumPy reads it without a copy.
        self.paths: list[Trajectory | None] = []
        self.best: Trajectory | None = None  # The shortest path to the highest return.
        self._totals, self._lengths = array("d"), array("q")  # Of the paths.
        self._details = np.zeros(0, bool)  # Only frames and grids have them.
        self._stage_of: Callable[[bytes], int] | None = None
        self._stages = array("d")
        self.stage = -math.inf  # The furthest, if the environment has stages.
        self._bytes = 0

    def follow_stages(self, stage_of: Callable[[bytes], int]) -> None:
        """From now on favour the furthest stage's cells. `stage_of` reads a snapshot."""
        self._stage_of = stage_of
        for place, path in enumerate(self.paths):
            self._note_stage(place, path)

    def _note_stage(self, place: int, path: Trajectory | None) -> None:
        if self._stage_of and path and path.saved_state.snapshot:
            self._stages[place] = self._stage_of(path.saved_state.snapshot)
            self.stage = max(self.stage, self._stages[place])

    def is_exhausted(self, choices: int) -> bool:
        """Whether each action has had several tries from each cell, with nothing new."""
        patience = _PATIENCE_VISITS_PER_CHOICE * choices * len(self.paths)
        return self.visits_since_news > _PATIENCE_VISITS + patience

    def is_worth_keeping(self, cells: Cells, index: int) -> bool:
        """Whether a row's cell has a path already, or shows something new, which is then noted."""
        if cells.details is None:
            return True
        new = self._note_details(cells.details[index])
        place = self.index.get(cells.keys[index])
        return new or (place is not None and self.paths[place] is not None)

    def _note_details(self, details: Array) -> bool:
        """Return whether any of them is new."""
        if len(details) and not len(self._details):
            self._details = np.zeros(DETAILS, bool)
        new = not self._details[details].all()
        self._details[details] = True
        return new

    def place(self, key: int) -> int | None:
        """Return a cell's place, adding the cell if there is room."""
        if key not in self.index and self._bytes < _MOST_BYTES:
            self.index[key], self.visits_since_news = len(self.paths), 0
            self._bytes += _BYTES_PER_CELL
            self.visits.append(0)
            self.paths.append(None)
            self._totals.append(-math.inf)
            self._stages.append(-math.inf)
            self._lengths.append(0)
        return self.index.get(key)

    def offer(self, place: int, path: Trajectory) -> None:
        """Keep a path if it has a higher return than the cell's, or as high in fewer steps."""
        end, before, best = path.saved_state, self._totals[place], self.best
        rank = end.total, -len(end.actions)
        if rank <= (before, -self._lengths[place]):
            return
        if self.paths[place] is None:
            self._bytes += end.actions.nbytes + len(end.snapshot or b"")
            self._note_stage(place, path)
        elif end.total > max(before, 0):
            self.visits[place] = 0  # To arrive with a reward is as good as to find a new place.
        self.paths[place] = path
        self._totals[place], self._lengths[place] = end.total, len(end.actions)
        if best is None or rank > (best.saved_state.total, -len(best.saved_state.actions)):
            self.best = path

    def note(
        self, cells: Cells, arrivals: Iterable[Arrival], path_to: Callable[[int], Trajectory]
    ) -> None:
        """Count visits to the cells. `path_to` is called only for an arrival that is kept."""
        for index, count, total, length in arrivals:
            self.visits_since_news += count
            if cells.details is not None and not self.is_worth_keeping(cells, index):
                continue
            if (place := self.index.get(key := cells.keys[index])) is None:
                if (place := self.place(key)) is None:
                    continue
                count -= 1
            self.visits[place] += count
            best = self._totals[place]
            if total > best or (total == best and length < self._lengths[place]):
                self.offer(place, path_to(index))

    def choose(self, rng: np.random.Generator, count: int) -> list[Trajectory]:
        """Favour rarely seen cells, and those with the most reward or of the furthest stage."""
        totals = np.frombuffer(self._totals)
        weights = np.isfinite(totals) / (1.0 + np.frombuffer(self.visits, np.int64)) ** 2
        merits = totals if totals.max() > 0 else np.frombuffer(self._stages)
        if (highest := merits.max()) > -math.inf:
            best = weights * (merits == highest)
            weights += _BEST_SHARE * (best * (weights.sum() / best.sum()) - weights)
        bounds = weights.cumsum()
        chosen = (bounds / bounds[-1]).searchsorted(rng.random(count), "right").tolist()
        self.visits_since_news += count
        for place in chosen:
            self.visits[place] += 1
        return [path for place in chosen if (path := self.paths[place])]

    def counts(self) -> dict[str, Array]:
        return {
            "keys": np.array(list(self.index), np.uint64),
            "visits": np.array(self.visits, np.int64),
        }

    def header(self) -> dict[str, int]:
        names = ("seed", "fine", "steps", "visits_since_news")
        return {name: getattr(self, name) for name in names}

    def to_bytes(self, env: BatchEnv) -> bytes:
        """Pack a frontier whose paths are all verified."""
        names = [path.root.name for path in self.paths if path and path.root]
        return pack(self._arrays(env), self.header() | {"names": names})

    @classmethod
    def from_bytes(cls, env: BatchEnv, data: bytes) -> Self:
        arrays, header = unpack(data)
        keys, lengths = arrays["keys"][arrays["reached"]].tolist(), arrays["ways/lengths"].tolist()
        roots = zip(keys, lengths, header["names"], strict=True)
        return cls.from_arrays(env, arrays, header | {"roots": roots})

    def to_checkpoint(self, env: BatchEnv) -> tuple[dict[str, Array], dict[str, Any]]:
        """Return all that a search needs to go on as if it had not been cut."""
        roots = [path.root for path in self.paths if path]
        best = next((n for n, path in enumerate(self.paths) if path and path is self.best), None)
        exact = {"roots": roots, "richest": best, "bytes": self._bytes}
        return self._arrays(env), self.header() | exact

    def _arrays(self, env: BatchEnv) -> dict[str, Array]:
        arrays = self.counts() | {
            "reached": np.array([path is not None for path in self.paths], bool)
        }
        arrays["details"] = np.flatnonzero(self._details).astype(np.uint32)
        saved_states = [path.saved_state for path in self.paths if path]
        return arrays | prefixed("ways", saved_states_to_arrays(env, saved_states))

    @classmethod
    def from_arrays(cls, env: BatchEnv, arrays: dict[str, Array], header: dict[str, Any]) -> Self:
        frontier = cls(header["seed"], fine=header["fine"])
        frontier._note_details(arrays["details"])
        saved_states = saved_states_from_arrays(env, section("ways", arrays))
        paths = map(Trajectory, saved_states, [root and Root(*root) for root in header["roots"]])
        columns = (arrays[name].tolist() for name in ("keys", "visits", "reached"))
        for key, visits, reached in zip(*columns, strict=True):
            if (place := frontier.place(key)) is None:
                break
            if reached:
                frontier.offer(place, next(paths))
            frontier.visits[place] = visits
        frontier.steps, frontier.visits_since_news = header["steps"], header["visits_since_news"]
        frontier._bytes = header.get("bytes", frontier._bytes)
        if header.get("richest") is not None:  # Of equals, it is the first that was found.
            frontier.best = frontier.paths[header["richest"]]
        return frontier

"""Scouting: go back to a rarely seen place, and act at random from there (arXiv 1901.10995)."""

from dataclasses import dataclass

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.cells import cell_keys
from kinlore.corpus.discovery import Discovery, record
from kinlore.corpus.survey import Baseline
from kinlore.envs.batch import BatchEnv, Bookmark

_BURST_STEPS = 10
_REPEAT_CHANCES = (0.0, 0.0, 0.5, 0.9)  # Some tasks need one action held for many steps.
_LONG_BURST_CHANCE = 0.1
_MOST_FRONTIER_BYTES = 256 * 2**20
_BYTES_PER_CELL = 5000  # Apart from its actions.
_PATIENCE_VISITS = 200
_PATIENCE_VISITS_PER_CHOICE = 6
_CONTINUOUS_CHOICES = 8


class Frontier:
    """The best known way to each cell of one seed, and how often each was seen."""

    def __init__(self) -> None:
        self.bookmarks: list[Bookmark] = []
        self._index: dict[int, int] = {}
        self._visits: list[int] = []
        self._ranks: list[tuple[float, int]] = []
        self._bytes = self._visits_since_news = 0

    def is_exhausted(self, choices: int) -> bool:
        """Whether each action has had several tries from each cell, with nothing new."""
        patience = _PATIENCE_VISITS_PER_CHOICE * choices * len(self.bookmarks)
        return self._visits_since_news > _PATIENCE_VISITS + patience

    def note(self, env: BatchEnv, rows: Array, keys: list[int]) -> None:
        """Count a visit by each row."""
        self._visits_since_news += len(rows)
        ranks = zip(env.returns[rows].tolist(), (-env.lengths[rows]).tolist(), strict=True)
        for row, key, rank in zip(rows.tolist(), keys, ranks, strict=True):
            index = self._index.get(key)
            if index is None and self._bytes < _MOST_FRONTIER_BYTES:
                self._visits_since_news = 0
                self._index[key] = len(self.bookmarks)
                self.bookmarks.append(env.bookmark(row))
                self._bytes += _BYTES_PER_CELL + self.bookmarks[-1].actions.nbytes
                self._visits.append(0)
                self._ranks.append(rank)
            elif index is not None:
                self._visits[index] += 1
                if rank > self._ranks[index]:
                    self.bookmarks[index], self._ranks[index] = env.bookmark(row), rank

    def choose(self, rng: np.random.Generator, count: int) -> list[Bookmark]:
        weights = 1 / (1 + np.array(self._visits)) ** 2
        chosen = rng.choice(len(weights), count, p=weights / weights.sum()).tolist()
        self._visits_since_news += count
        for index in chosen:
            self._visits[index] += 1
        return [self.bookmarks[index] for index in chosen]


@dataclass(frozen=True, slots=True)
class Search:
    found: Discovery | None
    exhausted: bool  # It stopped because nothing new was turning up.


class Scout:
    def __init__(self, env: BatchEnv, baseline: Baseline, rng: np.random.Generator) -> None:
        self._env, self._baseline, self._rng = env, baseline, rng
        self._widths = np.array(baseline.cell_widths)

    def search(self, seed: int, steps: int) -> Search:
        """Look for one success from this seed, in at most this many steps."""
        env, frontier = self._env, Frontier()
        limit = env.steps_taken + steps
        env.reset(env.rows[:1], [seed])
        self._note(frontier, env.rows[:1])
        while env.steps_taken < limit:
            if found := self._explore(frontier, limit):
                return Search(found, exhausted=False)
            if frontier.is_exhausted(sum(env.actions.choices) or _CONTINUOUS_CHOICES):
                return Search(None, exhausted=True)
        return Search(None, exhausted=False)

    def _explore(self, frontier: Frontier, limit: int) -> Discovery | None:
        """Send every row to a cell, and on from there in a burst of random actions."""
        env, rng = self._env, self._rng
        bookmarks = frontier.choose(rng, env.size)
        depths = np.array([len(bookmark.actions) for bookmark in bookmarks])
        bursts = np.full(env.size, _BURST_STEPS)
        if bookmarks[0].snapshot is not None:
            env.restore(env.rows, bookmarks)
        else:
            env.reset(env.rows, [bookmark.seed for bookmark in bookmarks])
            # Returning by replay is dear, so stay longer; and some rewards come only at the end.
            bursts += depths // 2
            bursts[rng.random(env.size) < _LONG_BURST_CHANCE] = (
                env.recipe.settings.max_episode_steps
            )
        repeat_chances = rng.choice(_REPEAT_CHANCES, env.size)
        last_steps = depths + bursts
        previous = np.zeros((env.size, env.actions.space.width), env.actions.dtype)
        rows = env.rows
        while len(rows := rows[: limit - env.steps_taken]):
            masks, lengths = env.masks_of(rows), env.lengths[rows]
            actions = env.actions.random(rng, len(rows), masks)
            repeats = (rng.random(len(rows)) < repeat_chances[rows]) & (lengths > depths[rows])
            repeats &= env.actions.legal(np.where(repeats[:, None], previous[rows], actions), masks)
            actions[repeats] = previous[rows[repeats]]
            returning = lengths < depths[rows]
            for index in np.flatnonzero(returning):
                actions[index] = bookmarks[rows[index]].actions[lengths[index]]
            previous[rows] = actions
            ended = env.step(rows, actions).ended
            if ended.any():
                best = rows[ended][env.returns[rows[ended]].argmax()]
                if self._baseline.is_success(env.returns[best]):
                    return record(env, best)
            if len(exploring := rows[~ended & ~returning]):
                self._note(frontier, exploring)
            rows = rows[~ended & (lengths + 1 < last_steps[rows])]
        return None

    def _note(self, frontier: Frontier, rows: Array) -> None:
        frontier.note(self._env, rows, cell_keys(self._env, rows, self._widths))

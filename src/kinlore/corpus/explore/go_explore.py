"""Scouting: go back to a rarely seen place, and act at random from there (arXiv 1901.10995)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery, record
from kinlore.corpus.explore.cells import find_cells
from kinlore.corpus.explore.frontier import Frontier, Root
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.batch import BatchEnv

_BURST_STEPS = 10
_REPEAT_CHANCES = (0.0, 0.0, 0.5, 0.9)  # Some tasks need one action held for many steps.
# A frame is a fifteenth of a second, so going anywhere takes many of them.
_ATARI_BURST_STEPS = 30
_ATARI_REPEAT_CHANCES = (0.8, 0.9, 0.95)
_LONG_BURST_CHANCE = 0.1
_CONTINUOUS_CHOICES = 8


@dataclass(slots=True)
class Search:
    """With its frontier and the random stream, this is the whole state of a search."""

    began: int  # Both are values of the environment's `steps_taken`.
    limit: int
    found: Discovery | None = None
    # Exhausted: nothing new was turning up. Unfinished: the steps ran out.
    ending: Literal["solved", "exhausted", "unfinished"] = "unfinished"


class Scout:
    def __init__(self, env: BatchEnv, baseline: Baseline, rng: np.random.Generator) -> None:
        self._env, self._baseline, self._rng = env, baseline, rng
        self._roots: list[Root | None] = []  # Of the way that each row took.

    def begin(self, frontier: Frontier, steps: int) -> Search:
        """Start to push a frontier on, for at most this many steps."""
        env, began = self._env, self._env.steps_taken
        env.reset(env.rows[:1], [frontier.seed])
        self._roots = [None]
        self._note(frontier, env.rows[:1])
        return Search(began, began + steps)

    def go_on(self, frontier: Frontier, search: Search, safe_point: Callable[[], None]) -> Search:
        env = self._env
        while env.steps_taken < search.limit and search.ending == "unfinished":
            safe_point()
            found = self._explore(frontier, search.limit)
            # With one start and rewards on the way, a better ending may lie further on.
            if found and not (self._baseline.same_start and self.earned(frontier)):
                search.found, search.ending = found, "solved"
                break
            if found and (search.found is None or found.total > search.found.total):
                search.found = found
            if frontier.is_exhausted(sum(env.actions.choices) or _CONTINUOUS_CHOICES):
                search.ending = "exhausted"
        frontier.steps += env.steps_taken - search.began
        return search

    def earned(self, frontier: Frontier) -> Discovery | None:
        """Return the frontier's best path, if rewards on the way already make it a success."""
        way = frontier.best
        if way is None or not self._baseline.is_earned(way.saved_state.total):
            return None
        root, end = way.root, way.saved_state
        return Discovery(end.seed, end.actions, end.total, grew_from=root.name if root else None)

    def _explore(self, frontier: Frontier, limit: int) -> Discovery | None:
        """Send every row to a cell, and on from there in a burst of random actions."""
        env, rng, atari = self._env, self._rng, self._env.recipe.facts.atari
        ways = frontier.choose(rng, env.size)
        saved_states, self._roots = [way.saved_state for way in ways], [way.root for way in ways]
        depths = np.array([len(state.actions) for state in saved_states])
        bursts = np.full(env.size, _ATARI_BURST_STEPS if atari else _BURST_STEPS)
        if all(saved_state.snapshot for saved_state in saved_states):
            env.restore(env.rows, saved_states)
        else:
            env.reset(env.rows, [saved_state.seed for saved_state in saved_states])
            # Returning by replay is dear, so stay longer; and some rewards come only at the end.
            bursts += depths // 2
            long = rng.random(env.size) < _LONG_BURST_CHANCE
            bursts[long] = env.recipe.settings.max_episode_steps
        repeat_chances = rng.choice(_ATARI_REPEAT_CHANCES if atari else _REPEAT_CHANCES, env.size)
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
                actions[index] = saved_states[rows[index]].actions[lengths[index]]
            previous[rows] = actions
            ended = env.step(rows, actions).ended
            if ended.any() and (found := self._success(frontier, rows[ended])):
                return found
            stopped = ended | (env.setbacks[rows] & ~returning)
            if len(exploring := rows[~stopped & ~returning]):
                self._note(frontier, exploring)
            rows = rows[~stopped & (lengths + 1 < last_steps[rows])]
        return None

    def _success(self, frontier: Frontier, ended: Array) -> Discovery | None:
        """An ending counts only if it adds to what the frontier has earned on the way."""
        env = self._env
        row = ended[env.returns[ended].argmax()]
        total, earned, root = env.returns[row], self.earned(frontier), self._roots[row]
        if not self._baseline.is_success(total) or (earned and total <= earned.total):
            return None
        return replace(record(env, row), grew_from=root.name if root else None)

    def _note(self, frontier: Frontier, rows: Array) -> None:
        cells = find_cells(self._env, rows, self._baseline, fine=frontier.fine)
        frontier.note(self._env, rows, cells, self._roots)

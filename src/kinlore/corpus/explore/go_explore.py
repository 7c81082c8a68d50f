"""Scouting: go back to a rarely seen place, and explore from there (arXiv 1901.10995).

A scout explores at random, and by an agent's policy if it has one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat
from typing import Literal, NamedTuple

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.explore.cells import Cells, find_cells
from kinlore.corpus.explore.frontier import Frontier, Trajectory
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.batch import BatchEnv, SavedState, hash_rows
from kinlore.envs.bursts import PlaysBursts, ShowsState

_BURST_STEPS = 10
_REPEAT_CHANCES = (0.0, 0.0, 0.5, 0.9)  # Some tasks need one action held for many steps.
# A frame is a fifteenth of a second, so going anywhere takes many of them.
_ATARI_BURST_STEPS = 30
_ATARI_REPEAT_CHANCES = (0.8, 0.9, 0.95)
_LONG_BURST_CHANCE = 0.1
_CONTINUOUS_CHOICES = 8
_PLANNED_STEPS = 128  # At a time.
_GUIDED_ROWS = 32
_GUIDED_STEPS_PER_CELL = 16  # A policy mostly passes known places, and noting one is dear.


class Guide(NamedTuple):
    """An agent's policy."""

    act: Callable[[int], Array]  # Returns what it does in each of the first so many rows.
    reach: int  # Steps in which a good agent gets somewhere.


@dataclass(slots=True)
class Search:
    """With its frontier and the random stream, this is the whole state of a search."""

    began: int  # Both are values of the environment's `steps_taken`.
    limit: int
    found: Discovery | None = None
    unguided_until: int = 0  # A value of `steps_taken` too.
    # Exhausted: nothing new was turning up. Unfinished: the steps ran out.
    ending: Literal["solved", "exhausted", "unfinished"] = "unfinished"


class Scout:
    def __init__(
        self, env: BatchEnv, baseline: Baseline, rng: np.random.Generator,
        guide: Guide | None = None,
    ) -> None:  # fmt: skip
        self._env, self._baseline, self._rng, self._guide = env, baseline, rng, guide
        self._staged = env if isinstance(env, ShowsState) and env.exact_state else None
        self._bursts = env if isinstance(env, PlaysBursts) else None
        atari = env.recipe.facts.atari
        self._burst_steps = _ATARI_BURST_STEPS if atari else _BURST_STEPS
        self._repeat_chances = np.array(_ATARI_REPEAT_CHANCES if atari else _REPEAT_CHANCES)

    def begin(self, frontier: Frontier, steps: int, after: Array | None = None) -> Search:
        """Start to push a frontier on, for at most this many steps, `after` some first actions."""
        env, began = self._env, self._env.steps_taken
        if after is not None and len(after) < steps:
            env.restore(env.rows[:1], [SavedState(frontier.seed, after, 0.0, None)])
        else:
            env.reset(env.rows[:1], [frontier.seed])
        self._note(frontier, env.rows[:1], [Trajectory(env.saved_state(0), None)])
        return Search(began, began + steps)

    def go_on(self, frontier: Frontier, search: Search, safe_point: Callable[[], None]) -> Search:
        env = self._env
        if self._staged:
            frontier.follow_stages(self._staged.stage_of)
        while env.steps_taken < search.limit and search.ending == "unfinished":
            safe_point()
            began, stage = env.steps_taken, frontier.stage
            guide = self._guide if began >= search.unguided_until else None
            found = self._explore(frontier, search.limit, guide)
            if frontier.stage > stage:
                search.unguided_until = 0
            elif guide:  # The policy is at a loss here, so chance gets as many steps.
                search.unguided_until = 2 * env.steps_taken - began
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
        path = frontier.best
        if path is None or not self._baseline.is_earned(path.saved_state.total):
            return None
        return _as_discovery(path)

    def _explore(self, frontier: Frontier, limit: int, guide: Guide | None) -> Discovery | None:
        """Send rows to cells, and on from there in a burst of actions."""
        env, rng = self._env, self._rng
        rows = env.rows[:_GUIDED_ROWS] if guide else env.rows
        starts = frontier.choose(rng, len(rows))
        chances = self._repeat_chances[rng.integers(len(self._repeat_chances), size=len(rows))]
        states = [start.saved_state for start in starts]
        returning = np.zeros(len(rows), int)
        steps = np.full(len(rows), max(self._burst_steps, guide.reach if guide else 0))
        if not all(state.snapshot for state in states):
            env.reset(rows, [state.seed for state in states])
            returning += [len(state.actions) for state in states]
            # Returning by replay is dear, so stay longer; and some rewards come only at the end.
            steps += returning + returning // 2
            steps[rng.random(len(rows)) < _LONG_BURST_CHANCE] = (
                env.recipe.settings.max_episode_steps
            )
        elif self._bursts and not guide:
            return self._play_at_once(self._bursts, frontier, starts, chances, limit)
        else:
            env.restore(rows, states)
        return self._play_by_steps(frontier, starts, chances, returning, steps, limit, guide)

    def _plan(self, steps: int, chances: Array, returning: Array | int) -> tuple[Array, Array]:
        """Return random actions, and which of them each row takes at each step: [rows, steps]."""
        space, rows, moments = self._env.actions, len(chances), np.arange(steps)
        if choices := space.choices:  # Without masks, one random number is enough for each.
            fractions = self._rng.random((rows * steps, len(choices)))
            actions = space.to_executed((fractions * choices).astype(np.int64))
        else:
            actions = space.random(self._rng, rows * steps, None)
        repeats = (self._rng.random((rows, steps)) < chances[:, None]) & (moments > returning)
        drawn_at = np.maximum.accumulate(moments * ~repeats, axis=1)
        return actions, drawn_at + steps * np.arange(rows)[:, None]

    def _play_at_once(
        self, env: PlaysBursts, frontier: Frontier, starts: Sequence[Trajectory], chances: Array,
        limit: int,
    ) -> Discovery | None:  # fmt: skip
        actions, taken = self._plan(self._burst_steps, chances, 0)
        states, left = [start.saved_state for start in starts], limit - self._env.steps_taken
        played = env.play_bursts(states, actions.take(taken, axis=0), left, fine=frontier.fine)

        def path_to(index: int) -> Trajectory:
            return Trajectory(played.saved_state(index), starts[played.origins[index]].root)

        if len(ended := played.ended.nonzero()[0]):
            best = ended[played.totals[ended].argmax()]
            if self._is_success(frontier, played.totals[best]):
                return _as_discovery(path_to(best))
        columns = (played.visits, played.totals, played.lengths)
        arrivals = zip(count(), *(column.tolist() for column in columns))
        cells = Cells(hash_rows([played.landmarks]).tolist())
        frontier.note(cells, compress(arrivals, (~played.ended).tolist()), path_to)
        return None

    def _play_by_steps(
        self, frontier: Frontier, starts: Sequence[Trajectory], chances: Array, returning: Array,
        steps: Array, limit: int, guide: Guide | None,
    ) -> Discovery | None:  # fmt: skip
        """Each row takes at most `steps`, of which the first `returning` replay its start."""
        env, rows, step = self._env, self._env.rows[: len(starts)], 0
        while len(rows := rows[: limit - env.steps_taken]):
            if not (moment := step % _PLANNED_STEPS):
                planned = min(_PLANNED_STEPS, steps.max() - step)
                actions, taken = self._plan(planned, chances, (returning - step).clip(0)[:, None])
                for row in np.flatnonzero(returning > step).tolist():
                    known = starts[row].saved_state.actions[step : step + planned]
                    actions[taken[row, : len(known)]] = known
            now = taken[rows, moment]
            if guide and (led := returning[rows] <= step).any():
                actions[now[led]] = guide.act(len(starts))[rows[led]]
            if (masks := env.masks_of(rows)) is not None:
                illegal = ~env.actions.legal(actions[now], masks)
                actions[now[illegal]] = env.actions.random(self._rng, illegal.sum(), masks[illegal])
            stopped, step = env.step(rows, actions[now]).ended, step + 1
            if len(ended := rows[stopped]):
                row = ended[env.returns[ended].argmax()]
                if self._is_success(frontier, env.returns[row]):
                    return _as_discovery(Trajectory(env.saved_state(row), starts[row].root))
            if (exploring := returning[rows] < step).any():
                stopped |= env.setbacks[rows] & exploring
                arrived = rows[exploring & ~stopped]
                if guide and len(ahead := self._ahead(frontier, arrived, step)):
                    self._note(frontier, ahead, starts)
                    return None
                if not guide or not step % _GUIDED_STEPS_PER_CELL:
                    self._note(frontier, arrived, starts)
            rows = rows[~stopped & (steps[rows] > step)]
        return None

    def _ahead(self, frontier: Frontier, rows: Array, step: int) -> Array:
        """Return those of a new stage. The search goes on from the first to reach one.

        Its path then does the nearest thing next, as an agent must that cannot see the goal.
        """
        if not self._staged or step % 2:
            return rows[:0]
        return rows[self._staged.stages(rows) > frontier.stage]

    def _is_success(self, frontier: Frontier, total: float) -> bool:
        """An ending counts only if it adds to what the frontier has earned on the way."""
        earned = self.earned(frontier)
        return self._baseline.is_success(total) and (earned is None or total > earned.total)

    def _note(self, frontier: Frontier, rows: Array, starts: Sequence[Trajectory]) -> None:
        env = self._env

        def path_to(index: int) -> Trajectory:
            return Trajectory(env.saved_state(rows[index]), starts[rows[index]].root)

        if len(rows):
            cells = find_cells(env, rows, self._baseline, fine=frontier.fine)
            totals, lengths = env.returns[rows].tolist(), env.lengths[rows].tolist()
            frontier.note(cells, zip(count(), repeat(1), totals, lengths), path_to)


def _as_discovery(path: Trajectory) -> Discovery:
    end, root = path
    return Discovery(end.seed, end.actions, end.total, grew_from=root.name if root else None)

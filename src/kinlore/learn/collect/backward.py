"""Start episodes along a discovery, further from its end as the agent learns (arXiv 1812.03381)."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.random_baseline import Baseline
from kinlore.corpus.replay import Trace, replay
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome, SavedState
from kinlore.envs.registry import open_for_episodes

_SHORTEST_PATH = 100  # Imitation alone manages shorter ones.
_FIRST_DISTANCE = 2.0
# The distance holds still where a fifth of the episodes succeed, as in the paper.
_GROWTH, _DECAY = 1.08, 1.08**-0.25
_LEAST_SLACK, _SLACK_SHARE = 30, 0.05
_SHARE_BY_SNAPSHOT, _SHARE_BY_REPLAY = 0.75, 0.25  # Of an agent's copies.


def path_to_follow(
    recipe: EnvRecipe, baseline: Baseline, shown: Sequence[tuple[Discovery, Trace]]
) -> tuple[Discovery, Trace] | None:
    """Return the best of them, if the task is long, its rewards sparse, and its start the same."""
    suits = baseline.same_start and not baseline.easy and not recipe.facts.twin
    if not (shown and suits and recipe.settings.learner.num_envs * _SHARE_BY_REPLAY >= 1):
        return None
    best = max(shown, key=lambda pair: (pair[0].total, -len(pair[0])))
    return best if len(best[0]) >= _SHORTEST_PATH else None


class BackwardStarts:
    """One agent's. Its other copies play whole episodes, and only those count in its metrics."""

    def __init__(
        self, env: BatchEnv, rows: Array, distance: Array, path: Discovery, trace: Trace
    ) -> None:
        """`distance` holds one number, the steps from the path's end, and is updated in place."""
        self._env, self._path, self._seen = env, path, trace.watched
        share = _SHARE_BY_SNAPSHOT if env.snapshot_format else _SHARE_BY_REPLAY
        self.rows = rows[: int(share * len(rows))]
        self.distance = distance
        self.replay_steps = 0
        self._totals = np.concatenate([[0], trace.rewards.cumsum()])
        self._bars = _bars(trace.rewards, max(_LEAST_SLACK, int(_SLACK_SHARE * len(path))))
        self._snapshots = self._take_snapshots() if env.snapshot_format else None

    def cut_short(self, outcome: Outcome) -> None:
        """An episode that lags behind the path has failed. One well past its end is only cut."""
        lengths, last = self._env.lengths[self.rows], len(self._bars) - 1
        lags = self._env.returns[self.rows] <= self._bars[np.minimum(lengths, last)]
        outcome.terminated[self.rows] |= lags
        outcome.truncated[self.rows] |= lengths >= last

    def note_end(self, row: int) -> None:
        factor = _GROWTH if self._env.returns[row] > self._bars[-1] else _DECAY
        # From twice the path's length on, every episode is a whole one.
        self.distance[:] = np.clip(self.distance * factor, _FIRST_DISTANCE, 2 * len(self._path))

    def begin(self, row: int) -> None:
        """Move a row that was just reset, to between half the distance and all of it."""
        env, rows, seed = self._env, np.array([row]), int(self._env.seeds[row])
        step = len(self._path) - int(self.distance[0] * (1 - seed % 64 / 128))
        if step <= 0:
            return
        snapshot = self._snapshots[step] if self._snapshots else None
        state = SavedState(seed, self._path.actions[:step], self._totals[step], snapshot)
        before = env.steps_taken
        env.restore(rows, [state])
        self.replay_steps += env.steps_taken - before
        if snapshot:
            env.set_observations(rows, [part[step] for part in self._seen[: len(env.observations)]])

    def _take_snapshots(self) -> list[bytes | None]:
        snapshots: list[bytes | None] = []

        def watch(env: BatchEnv, rows: Array) -> list[Array]:
            snapshots.append(env.saved_state(0).snapshot)
            return []

        with open_for_episodes(self._env.recipe, 1) as env:
            replay(env, [self._path], watch)
        self.replay_steps += env.steps_taken
        return snapshots


def _bars(rewards: Array, slack: int) -> Array:
    """Return, for each length, the return that an episode must pass to be keeping up.

    It may be `slack` steps late, pay for those, and get only half of the last reward.
    """
    places = np.maximum.accumulate(np.arange(len(rewards)) * (rewards > 0))
    latest = rewards[places].clip(0)
    bars = rewards.cumsum() - latest / 2 + slack * min(float(np.median(rewards)), 0)
    bars[:-1][latest[:-1] == 0] = -np.inf
    return np.concatenate([np.full(slack + 1, -np.inf), bars])

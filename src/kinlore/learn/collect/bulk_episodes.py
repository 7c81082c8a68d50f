"""Count a rollout's episodes all at once, so that the host keeps up with a GPU."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import record
from kinlore.corpus.random_baseline import BEATS_RANDOM
from kinlore.corpus.retention import FLOOR_PERCENTILE, REMEMBERED_RETURNS
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import Outcome
from kinlore.learn.collect.episode_stats import EpisodeStats


def note_rollout(
    env: TwinBatch, stats: Sequence[EpisodeStats], actions: Array, outcome: Outcome, seeds: Array
) -> Outcome:
    """Leave `env` and `stats` as if `env` had taken these [steps, rows] steps itself.

    Return the outcome, with the episodes that `max_episode_steps` cut as truncated.
    """
    returns, lengths, ended = _totals(env, outcome)
    reported, copies = np.zeros_like(ended), env.size // len(stats)
    for agent, own in enumerate(stats):
        block = np.s_[:, agent * copies : (agent + 1) * copies]
        ends = ended[block]
        if ends.any():
            measures = env.measures_of(returns[block][ends], lengths[block][ends])
            reported[block][ends] = _note_episodes(own, measures)
    noted = []
    for step, results in enumerate(zip(*outcome, strict=True)):
        env.note_actions(env.rows, actions[step, :, None])
        noted.append(env.note_outcome(env.rows, Outcome(*results)))
        for row in np.flatnonzero(reported[step]).tolist():
            stats[row // copies].successes.append(record(env, row))
        rows = np.flatnonzero(ended[step])
        env.note_reset(rows, seeds[step, rows])
    return Outcome(*map(np.stack, zip(*noted, strict=True)))


def _totals(env: TwinBatch, outcome: Outcome) -> tuple[Array, Array, Array]:
    """Return each episode's return and length after each step, and whether it ended there."""
    ended = outcome.ended
    returns, lengths = np.empty(ended.shape), np.empty(ended.shape, np.int64)
    total, length = env.returns, env.lengths
    for step, rewards in enumerate(outcome.rewards):
        returns[step], lengths[step] = total + rewards, length + 1
        ended[step] |= lengths[step] >= env.recipe.settings.max_episode_steps
        total, length = np.where(ended[step], 0.0, returns[step]), lengths[step] * ~ended[step]
    return returns, lengths, ended


def _note_episodes(stats: EpisodeStats, measures: dict[str, Array]) -> Array:
    """As `EpisodeStats.note_episode`. Flag the episodes that would be left among its successes."""
    returns, reported = measures["return"], np.zeros(len(measures["return"]), bool)
    distinct, places = np.unique(returns, return_inverse=True)
    successes = np.array(list(map(stats.baseline.is_success, distinct.tolist())))[places]
    counted = measures | {BEATS_RANDOM: successes}
    stats.add((), {name: [float(each.sum()), len(each)] for name, each in counted.items()})
    if most := stats.successes.maxlen:
        recent, candidates = stats.judge.recent_returns, np.flatnonzero(successes)
        missing = np.full(REMEMBERED_RETURNS - len(recent), np.inf)
        history = np.concatenate([missing, recent, returns])[1:]
        windows = sliding_window_view(history, REMEMBERED_RETURNS)[candidates]
        known = np.minimum(len(recent) + 1 + candidates, REMEMBERED_RETURNS)
        beaten = np.count_nonzero(windows < returns[candidates, None], axis=1)
        reported[candidates[beaten > known * FLOOR_PERCENTILE // 100][-most:]] = True
        recent.extend(returns[-REMEMBERED_RETURNS:].tolist())
    return reported

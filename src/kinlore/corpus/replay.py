"""Play discoveries again, many at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery, same_return
from kinlore.envs.batch import BatchEnv
from kinlore.envs.bursts import Followed, FollowsPaths, Watched

Watch = Callable[[BatchEnv, Array], list[Array]]  # What to note of some rows' states.


@dataclass(slots=True)
class Trace:
    """What a replay gave."""

    rewards: Array
    total: float
    terminated: bool
    ended: bool
    problem: str | None  # Why the replay stopped before the last action.
    watched: list[Array]  # Each is [steps + 1, ...].

    def objection(self, discovery: Discovery, env: BatchEnv) -> str | None:
        """Say why this replay does not prove the discovery, if it does not."""
        if self.problem or same_return(discovery.total, self.total, env.actions.space):
            return self.problem
        return f"it claims a return of {discovery.total:.10g}, but replay gives {self.total:.10g}"


def watch_states(env: BatchEnv, rows: Array) -> list[Array]:
    return [env.state_keys(rows)]


def watch_observations(env: BatchEnv, rows: Array) -> list[Array]:
    return [array[rows] for array in (*env.observations, env.masks) if array is not None]


def unwatched(env: BatchEnv, rows: Array) -> list[Array]:
    return []


_IN_ONE_CALL: dict[Watch, Watched] = {
    watch_states: "states",
    watch_observations: "observations",
    unwatched: None,
}


def replay(env: BatchEnv, paths: Sequence[Discovery], watch: Watch = unwatched) -> list[Trace]:
    # Replaying similar lengths together keeps the batches full.
    order = sorted(range(len(paths)), key=lambda index: len(paths[index]))
    traces: dict[int, Trace] = {}
    for start in range(0, len(order), env.size):
        batch = order[start : start + env.size]
        some = [paths[index] for index in batch]
        if isinstance(env, FollowsPaths) and watch in _IN_ONE_CALL:
            seeds, actions = [path.seed for path in some], [path.actions for path in some]
            played = _traces(some, env.follow(seeds, actions, _IN_ONE_CALL[watch]))
        else:
            played = replay_in_place(env, some, watch)
        traces.update(zip(batch, played, strict=True))
    return [traces[index] for index in range(len(paths))]


def replay_in_place(
    env: BatchEnv, discoveries: Sequence[Discovery], watch: Watch = unwatched, first_row: int = 0
) -> list[Trace]:
    """Replay discovery i in row `first_row + i`, and leave each row where its discovery ends."""
    count = len(discoveries)
    rows = env.rows[:count]
    lengths = np.array([len(discovery) for discovery in discoveries])
    starts = np.cumsum(lengths) - lengths
    actions = np.concatenate([discovery.actions for discovery in discoveries])
    rewards = np.zeros(len(actions))
    terminated, ended, masked = np.zeros((3, count), bool)

    env.reset(rows + first_row, [discovery.seed for discovery in discoveries])
    watched = []
    for first in watch(env, rows + first_row):
        watched.append(np.zeros((len(actions) + count, *first.shape[1:]), first.dtype))
        watched[-1][starts + rows] = first
    for step in range(lengths.max()):
        rows = rows[(lengths[rows] > step) & ~ended[rows]]
        if env.masks is not None:
            wanted = actions[starts[rows] + step]
            masked[rows] = ~env.actions.legal(wanted, env.masks[rows + first_row])
            rows = rows[~masked[rows]]
        if not len(rows):
            break
        at = starts[rows] + step
        outcome = env.step(rows + first_row, actions[at])
        rewards[at], terminated[rows], _ = outcome
        ended[rows] = outcome.ended
        for array, values in zip(watched, watch(env, rows + first_row), strict=True):
            array[at + rows + 1] = values

    played = env.lengths[env.rows[:count] + first_row]
    traces = _traces(discoveries, Followed(played, terminated, ended, rewards, watched))
    for row in np.flatnonzero(masked):
        traces[row].problem = f"action {played[row] + 1} is masked"
    return traces


def _traces(paths: Sequence[Discovery], followed: Followed) -> list[Trace]:
    traces, start = [], 0
    for row, (length, played) in enumerate(zip(map(len, paths), followed.played, strict=True)):
        rewards = followed.rewards[start : start + played]
        too_soon = f"the episode ends after {played} of its {length} actions"
        traces.append(
            Trace(
                rewards=rewards,
                total=float(rewards.cumsum()[-1:].sum()),  # In order, as an environment adds them.
                terminated=bool(followed.terminated[row]),
                ended=bool(followed.ended[row]),
                problem=too_soon if played < length else None,
                watched=[each[start + row : start + row + played + 1] for each in followed.watched],
            )
        )
        start += length
    return traces

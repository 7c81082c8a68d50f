"""The corpus's steps as arrays, for a group to imitate."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array, padded
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.replay import Trace, replay, watch_observations
from kinlore.envs.actions import Actions
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.registry import open_for_episodes

Replays = list[tuple[Discovery, Trace]]  # Discoveries, with the observations that replay gave.
# From one unit to the next the corpus changes little, so a slot keeps the traces that it used last.
_traces: dict[tuple[str, int, bytes], Trace] = {}
_MOST_KEPT_BYTES = 64 * 2**20


def replay_corpus(recipe: EnvRecipe, discoveries: Sequence[Discovery]) -> tuple[Replays, int]:
    """Replay discoveries for their observations. Also return the steps that this took."""
    problem = repr((recipe.settings, recipe.source, recipe.facts))
    keys = [(problem, each.seed, each.actions.tobytes()) for each in discoveries]
    traces = {key: _traces.pop(key) for key in keys if key in _traces}
    new = {key: each for key, each in zip(keys, discoveries, strict=True) if key not in traces}
    with open_for_episodes(recipe, len(new)) as env:
        traces.update(zip(new, replay(env, list(new.values()), watch_observations), strict=True))
    room = _MOST_KEPT_BYTES - sum(map(_size, traces.values()))
    for key in reversed(list(_traces)):
        if (room := room - _size(_traces[key])) < 0:
            del _traces[key]
    if sum(map(_size, traces.values())) <= _MOST_KEPT_BYTES:
        for key in new:  # Copies, since a view would keep its whole batch alive.
            traces[key].watched = [array.copy() for array in traces[key].watched]
        _traces.update(traces)
    pairs = zip(discoveries, map(traces.__getitem__, keys), strict=True)
    return [(d, trace) for d, trace in pairs if not trace.objection(d, env)], env.steps_taken


def _size(trace: Trace) -> int:
    return sum(array.nbytes for array in trace.watched)


class Demonstrations:
    """Agents that are given the same list share its observations, masks and actions."""

    def __init__(self, recipe: EnvRecipe, replays: Sequence[Replays], gammas: list[float]) -> None:
        parts, distinct = len(recipe.facts.parts), {id(own): own for own in replays}
        pairs = [pair for own in distinct.values() for pair in own]
        traces = [trace for _, trace in pairs]
        columns = [
            np.concatenate([trace.watched[column][:-1] for trace in traces])
            for column in range(len(traces[0].watched))
        ]
        self.observations = columns[:parts]
        self.masks = columns[parts] if recipe.facts.masks else None
        executed = np.concatenate([discovery.actions for discovery, _ in pairs])
        self.actions = Actions(recipe.facts.action).to_policy(executed)

        # Each agent's episodes, as indices of `traces`, and its steps, as consecutive rows above.
        ends = dict(zip(distinct, np.cumsum(list(map(len, distinct.values()))), strict=True))
        episodes = [np.arange(ends[id(own)] - len(own), ends[id(own)]) for own in replays]
        episode_of = np.repeat(np.arange(len(traces)), [len(trace.rewards) for trace in traces])
        self.rows = [np.flatnonzero(np.isin(episode_of, own)) for own in episodes]
        self.firsts = [np.diff(episode_of[own], prepend=-1) > 0 for own in self.rows]
        self.counts = np.array(list(map(len, self.rows)))
        self.last_observations = [  # [agents, most episodes, ...]
            np.stack([trace.watched[part][-1] for trace in traces])[padded(episodes)]
            for part in range(parts)
        ]

        # The rest have the agents' steps end to end.
        self.owners = np.repeat(np.arange(len(replays)), self.counts)
        self.episodes = np.concatenate([own.cumsum() - 1 for own in self.firsts])
        clip = np.sign if recipe.settings.learner.clip_rewards else np.asarray
        owned = [(t, gamma) for own, gamma in zip(replays, gammas, strict=True) for _, t in own]
        returns = [discounted_returns(clip(trace.rewards), gamma) for trace, gamma in owned]
        self.returns = np.concatenate(returns).astype(np.float32)
        # A discovery that did not terminate is also worth the state where it stops.
        self.last_discounts = np.concatenate(
            [g ** np.arange(len(t.rewards), 0, -1) * (not t.terminated) for t, g in owned]
        ).astype(np.float32)
        self.all_terminated = not self.last_discounts.any()


def discounted_returns(rewards: Array, gamma: float) -> Array:
    """Return the discounted sum of rewards from each step of one episode to its end."""
    totals, total = [], 0.0
    for reward in reversed(rewards.tolist()):
        total = reward + gamma * total
        totals.append(total)
    return np.array(totals[::-1])

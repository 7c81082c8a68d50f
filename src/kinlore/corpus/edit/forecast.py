"""Forecast what lists of discrete actions would earn, from the episodes that a chain has played.

Lists are rows of indices, padded with an index one past the last action's. Several additive models
compete, each with its own idea of what earns a reward, and the most accurate have the most say.
Each learns as a Kalman filter with no covariances: an error goes to the weights most in doubt.
"""

import numpy as np

from kinlore.base.tensors import Array

_MOST_KEYS = 2**17 - 1  # Of one table. Beyond it, keys share entries.
_LEAST_DOUBT = 0.02  # A weight never stops following the lists, since a chain moves on.
_ERROR_MEMORY = 0.97
_LARGEST_REWARD = 1e25  # A penalty may be the largest float, and sums must stay finite.
_MOST_MATCHED_CHOICES, _MOST_MATCHED_STEPS = 11, 400
_MOST_ORDERED_CHOICES = 100


class Tables:
    """Four models of what a step earns: by its action, by that and its place, or by that and the
    action before it, in either order or in that order."""

    count = 4

    def __init__(self, choices: int, width: int) -> None:
        self._base = choices + 1
        self._size = min(self._base * max(self._base, width + 1), _MOST_KEYS)
        entries = self.count * self._size
        self._rewards, self._visits = np.zeros(entries), np.zeros(entries)
        self._rests, self._doubts = np.zeros(entries), np.ones(entries)
        self._usual_reward = 0.0

    def totals(self, lists: Array) -> Array:
        """Return [models, lists], each model up to a constant."""
        keys = self._keys(lists)
        return self._step_sums(keys, lists) + self._rests.take(keys).sum(axis=2)

    def see(self, played: Array, rewards: Array) -> float:
        """Learn the reward of each step but the last. Return the share that was news."""
        keys, rewards = self._keys(played[None])[:, 0, : len(rewards) - 1], rewards[:-1]
        rewards = rewards.clip(-_LARGEST_REWARD, _LARGEST_REWARD)
        is_new = self._visits[keys] == 0
        if not self._visits.any():
            self._usual_reward = float(rewards.mean()) if len(rewards) else 0.0
            self._rewards[:] = self._usual_reward
        self._visits[keys] += 1
        rates = np.maximum(1 / self._visits[keys], 0.3)
        self._rewards[keys] += rates * (rewards - self._rewards[keys])
        return float(is_new[1:3].mean()) if is_new.size else 0.0

    def learn(self, both: Array, gains: Array) -> None:
        """Share out what the steps' rewards leave unexplained of the second list's gain."""
        keys = self._keys(both)
        totals = self._step_sums(keys, both) + self._rests.take(keys).sum(axis=2)
        errors = gains.sum() - (totals[:, 1] - totals[:, 0])
        touched, where = np.unique(keys, return_inverse=True)
        signs = np.broadcast_to(np.array([[-1.0], [1.0]]), keys.shape)
        counts, model = np.bincount(where.ravel(), signs.ravel()), touched // self._size
        pulls = self._doubts[touched] * counts
        shares = pulls / (np.bincount(model, pulls * counts) + _LEAST_DOUBT)[model]
        self._rests[touched] += shares * errors[model]
        self._doubts[touched] = np.maximum(self._doubts[touched] - shares * pulls, _LEAST_DOUBT)

    def _step_sums(self, keys: Array, lists: Array) -> Array:
        is_step = lists < self._base - 1
        return np.asarray((self._rewards.take(keys) * is_step).sum(axis=2))

    def _keys(self, lists: Array) -> Array:
        base, keys = self._base, np.empty((self.count, *lists.shape), np.intp)
        before = np.roll(lists, 1, axis=1)  # Each row ends in padding, which so begins it too.
        keys[0], keys[1] = lists, lists + base * np.arange(lists.shape[1])
        keys[2] = np.minimum(before, lists) * base + np.maximum(before, lists)
        keys[3] = before * base + lists
        if self._size == _MOST_KEYS:
            keys %= self._size
        return keys + self._size * np.arange(self.count)[:, None, None]


class Matches:
    """One model: a step earns by its action, and by which earlier steps took the same one."""

    count = 1

    def __init__(self, choices: int, width: int) -> None:
        self._choices = np.arange(choices)
        # By step: a row for each earlier step, then for each action.
        self._weights = np.zeros((width + choices, width), np.float32)
        self._doubts = np.ones_like(self._weights)
        self._is_earlier = np.triu(np.ones((width, width), bool), 1)
        self._is_dense = False

    def totals(self, lists: Array) -> Array:
        width = lists.shape[1]
        taken = (lists[:, None] == self._choices[:, None]).astype(np.float32)
        earned = (taken.reshape(-1, width) @ self._weights[:width]).reshape(taken.shape)
        return np.asarray(((earned + self._weights[width:]) * taken).sum(axis=(1, 2))[None])

    def learn(self, both: Array, gains: Array) -> None:
        changes = self._features(both[1]).astype(np.float32) - self._features(both[0])
        pulls = self._doubts * changes
        errors = gains - (self._weights * changes).sum(axis=0)
        spreads = (pulls * changes).sum(axis=0)
        self._is_dense |= bool(np.count_nonzero(gains) > 2)
        if not self._is_dense:  # Then no reward tells of its own step.
            errors, spreads = errors.sum(), spreads.sum()
        shares = pulls / (spreads + _LEAST_DOUBT / 10)
        self._weights += shares * errors
        self._doubts = np.maximum(self._doubts - shares * pulls, _LEAST_DOUBT)

    def _features(self, row: Array) -> Array:
        same = (row[:, None] == row) & self._is_earlier & (row < len(self._choices))
        return np.concatenate([same, row == self._choices[:, None]])


class Precedences:
    """One model, for orderings: each pair of actions earns by which of them comes first."""

    count = 1

    def __init__(self, choices: int) -> None:
        self._choices, self._pairs = choices, np.triu_indices(choices, 1)
        self._weights = np.zeros(len(self._pairs[0]), np.float32)
        self._doubts = np.ones_like(self._weights)

    def totals(self, lists: Array) -> Array:
        return np.asarray((self._features(lists) @ self._weights)[None])

    def learn(self, both: Array, gains: Array) -> None:
        before, after = self._features(both)
        pulls = self._doubts * (changes := after - before)
        shares = pulls / (pulls @ changes + _LEAST_DOUBT)
        self._weights += shares * (gains.sum() - self._weights @ changes)
        self._doubts = np.maximum(self._doubts - shares * pulls, _LEAST_DOUBT)

    def _features(self, lists: Array) -> Array:
        places = np.full((len(lists), self._choices + 1), lists.shape[1], np.int16)
        np.put_along_axis(places, lists, np.arange(lists.shape[1]), axis=1)
        first, second = (places.take(each, axis=1) for each in self._pairs)
        return np.asarray(first < second, np.float32)


class Forecast:
    def __init__(self, choices: int, width: int, is_ordering: bool) -> None:
        self.tables = Tables(choices, width)
        self._parts: list[Tables | Matches | Precedences] = [self.tables]
        if choices <= _MOST_MATCHED_CHOICES and width <= _MOST_MATCHED_STEPS:
            self._parts.append(Matches(choices, width))
        if is_ordering and 2 < choices <= _MOST_ORDERED_CHOICES:
            self._parts.append(Precedences(choices))
        self._errors = np.full(sum(part.count for part in self._parts), 1e-30)

    def gains(self, lists: Array) -> Array:
        """Return what each later row would earn beyond the first."""
        say = (self._errors.min() / self._errors) ** 6
        return np.asarray(say @ self._each(lists) / say.sum())

    def learn(self, both: Array, gains: Array) -> None:
        """`gains` has what each step of the second row earned beyond the first's."""
        gains = gains.clip(-_LARGEST_REWARD, _LARGEST_REWARD)
        errors = np.abs(self._each(both)[:, 0] - gains.sum())
        self._errors = _ERROR_MEMORY * self._errors + errors + 1e-30
        for part in self._parts:
            part.learn(both, gains)

    def _each(self, lists: Array) -> Array:
        totals = np.concatenate([part.totals(lists) for part in self._parts])
        return np.asarray(totals[:, 1:] - totals[:, :1])

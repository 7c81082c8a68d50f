"""Choose which of several edited lists is worth the steps of an episode.

A screen learns what a list would earn, whether it would overrun a limit, and how far those two
foretell a win. So where its models do not fit the problem, it learns to ignore them.
"""

from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.edit.forecast import Forecast
from kinlore.corpus.edit.overruns import Ceilings, Overruns
from kinlore.corpus.edit.player import Episode
from kinlore.corpus.edit.probit import Probit, chances
from kinlore.corpus.edit.proposals import Action, Proposals

_CLIFF = 3.0  # A fall of so many usual worsenings, beyond the forecast, is taken for a penalty.
_LEAP = 30.0  # A rise of so many is taken for an escape from one. No forecast learns from either.
_FEATURES, _DRIFT = 7, 1e-3
_GREED = 3  # A list is drawn by this power of its chance.
_MOST_PAIRS = 10


class Screen:
    """`rows` has the parent, then the edited lists. An edit wins with a gain above `least`, and
    `scale` is a usual worsening."""

    def __init__(self, proposals: Proposals, length: int, is_ordering: bool) -> None:
        self._rng, self._first = proposals.rng, proposals.lowest
        (self._choices,) = proposals.actions.choices
        self.width = length + length // 4 + 2  # Of a longer list, it sees only the start.
        self._forecast = Forecast(self._choices, self.width, is_ordering)
        self._overruns, self._ceilings = Overruns(self._choices, length), Ceilings()
        self._wins = Probit([1.0] * _FEATURES, 1.0, _DRIFT)
        self._is_dense = False  # Whether any step but the last has had a reward.
        self._chosen: Array | None = None

    def rows(self, lists: Sequence[list[Action]]) -> Array:
        padding, most = [self._choices + self._first] * self.width, self.width - 1
        padded = [each[:most] + padding[min(len(each), most) :] for each in lists]
        return np.array(padded, np.intp).reshape(-1, self.width) - self._first

    def promising_pairs(self, rows: Array, least: float, scale: float) -> list[tuple[int, int]]:
        """The effects of edits to different steps nearly add up, so it judges all pairs at once."""
        changed = (rows[1:] != rows[0]).astype(np.float32)
        first, second = np.triu(changed @ changed.T == 0, 1).nonzero()
        gains, sizes, fits = self._forecast.gains(rows), changed.sum(axis=1), np.ones(len(first))
        if self._overruns.has_any:
            means, variances = self._overruns.moments(rows)
            mean = means[first + 1] + means[second + 1] - means[0]
            variance = np.maximum(variances[first + 1], variances[second + 1])
            fits -= chances(np.array([mean, variance]))
        margins = (gains[first] + gains[second] - least) / scale
        promise = _features(margins, fits, sizes[first] + sizes[second]) @ self._wins.weights
        best = np.argsort(-promise, kind="stable")[:_MOST_PAIRS]
        return list(zip(first[best].tolist(), second[best].tolist(), strict=True))

    def choose(self, rows: Array, least: float, scale: float) -> int:
        margins, fits = (self._forecast.gains(rows) - least) / scale, np.ones(len(rows) - 1)
        if self._overruns.has_any:
            fits -= chances(self._overruns.moments(rows[1:]))
        features = _features(margins, fits, (rows[1:] != rows[0]).sum(axis=1))
        weights = chances(self._wins.moments(features)) ** _GREED + 1e-12
        chosen = self._rng.choices(range(len(weights)), weights.tolist())[0]
        self._chosen = features[chosen]
        return chosen

    def shortfalls(self, episode: Episode) -> list[int]:
        """Return the steps that seem to have been punished or ignored."""
        can_tell = self._is_dense and self._ceilings.are_usual
        return self._ceilings.shortfalls(episode) if can_tell else []

    def see(self, episode: Episode) -> float:
        """Learn each step's reward, and return the share of them that was news."""
        rewards = episode.rewards[: self.width - 1]
        self._is_dense |= any(rewards[:-1])
        if not self._is_dense:
            return 0.0
        self._ceilings.shortfalls(episode)
        return self._forecast.tables.see(self.rows([episode.actions])[0], np.array(rewards))

    def learn(
        self, parent: Episode, wanted: list[Action], played: Episode, won: bool, scale: float
    ) -> None:
        if self._chosen is not None:
            self._wins.learn(self._chosen, won)
            self._chosen = None
        rows = self.rows([parent.actions, played.actions, wanted])
        (refused,) = (rows[1] != rows[2])[: len(wanted)].nonzero()
        if len(refused):
            self._overruns.note_overrun(rows[2], refused[0])
        if (step := self._punished(rows[:2], parent, played, scale)) is not None:
            self._overruns.note_overrun(rows[1], step)  # It says little of what the actions earn.
            return
        self.see(played)
        self._overruns.note_fit(rows[1])
        if abs(played.total - parent.total) < _LEAP * scale:
            self._forecast.learn(rows[:2], self._rewards(played) - self._rewards(parent))

    def _punished(self, both: Array, parent: Episode, played: Episode, scale: float) -> int | None:
        """Return the step by which an episode seems to have overrun a limit that has no mask."""
        if self._is_dense:
            short = self._ceilings.shortfalls(played)
            self._ceilings.note(is_full=not short)
            if self._ceilings.are_usual:
                return short[0] if short else None
        gain, cliff = played.total - parent.total, -_CLIFF * scale
        fell = gain < cliff < 0 and gain - self._forecast.gains(both)[0] < cliff
        return self.width if fell else None

    def _rewards(self, episode: Episode) -> Array:
        rewards, count = np.zeros(self.width), min(len(episode.rewards), self.width - 1)
        rewards[:count], rewards[-1] = episode.rewards[:count], sum(episode.rewards[count:])
        return rewards


def _features(margins: Array, fits: Array, changed: Array) -> Array:
    margins = margins.clip(-1000, 1000)
    soft, sharp, ones = np.arcsinh(margins), np.tanh(8 * margins), np.ones_like(fits)
    return np.array([ones, soft, sharp, fits, fits * soft, fits * sharp, np.log1p(changed)]).T

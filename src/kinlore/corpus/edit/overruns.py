"""Learn which lists overrun a limit, such as room or money, that masks or penalties guard."""

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.edit.player import Episode
from kinlore.corpus.edit.probit import Probit
from kinlore.corpus.edit.proposals import Action

_MOST_COSTS = 250  # Learning them takes the square of their number.
_NOISE, _DRIFT = 0.02, 1e-4
_FULL_RATE, _USUALLY_FULL = 0.05, 0.1


class Overruns:
    """Each action has a cost, and where they are few, so has each action at each place."""

    def __init__(self, choices: int, length: int) -> None:
        self._padding, self._counted = choices, min(choices, _MOST_COSTS)
        self._places = length if (choices - 1) * length <= _MOST_COSTS else 0
        costs = (choices - 1) * (length + 1) if self._places else self._counted
        self._model = Probit([*[1.0] * costs, length**2], _NOISE, _DRIFT)
        self.has_any = False

    def moments(self, rows: Array) -> Array:
        return self._model.moments(self._uses(rows))

    def note_overrun(self, row: Array, step: int) -> None:
        self.has_any = True
        start = np.where(np.arange(len(row)) <= step, row, self._padding)
        self._model.learn(self._uses(start[None])[0], True)

    def note_fit(self, row: Array) -> None:
        if self.has_any:
            self._model.learn(self._uses(row[None])[0], False)

    def _uses(self, rows: Array) -> Array:
        if self._places:  # The first action is the one that the others are measured from.
            taken = rows[:, :, None] == np.arange(1, self._padding)
            parts = [taken.sum(axis=1), taken[:, : self._places].reshape(len(rows), -1)]
        else:
            bins = self._counted + 1
            places = np.minimum(rows, self._counted) + bins * np.arange(len(rows))[:, None]
            parts = [np.bincount(places.ravel(), None, bins * len(rows)).reshape(-1, bins)[:, :-1]]
        return np.concatenate([*parts, np.ones((len(rows), 1))], axis=1)


class Ceilings:
    """The most that each action has earned at each step. If whole episodes often earn that much,
    then a step that earns less was punished or ignored."""

    def __init__(self) -> None:
        self._most: dict[tuple[int, Action], float] = {}
        self._full_share = 0.5  # Of recent episodes.

    @property
    def are_usual(self) -> bool:
        return self._full_share > _USUALLY_FULL

    def shortfalls(self, episode: Episode) -> list[int]:
        """Raise the ceilings, and return the steps that are below theirs."""
        steps = []
        for key, reward in zip(enumerate(episode.actions), episode.rewards, strict=True):
            if reward >= self._most.get(key, reward):
                self._most[key] = reward
            else:
                steps.append(key[0])
        return steps

    def note(self, is_full: bool) -> None:
        self._full_share += _FULL_RATE * (is_full - self._full_share)

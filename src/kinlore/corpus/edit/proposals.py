"""Draw actions, kinds of edit and temperatures, each as often as the model says that it pays."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.environment import Leaf
from kinlore.corpus.edit.model import ProposalModel, key_of
from kinlore.envs.actions import Actions

Action = Any  # An int in a Discrete space, and otherwise a flat tuple.

_ANYWHERE = key_of("anywhere")
_EXPLORATION = 0.15  # This share of draws ignores the model, whatever it has been told.
_MOST_COMPARED = 12  # Of an action's choices.
_NUDGES = (0.02, 0.1, 0.5, 1.0)  # The spreads of the draws that ignore what has paid.


class Proposals:
    def __init__(self, space: Leaf, model: ProposalModel, rng: random.Random) -> None:
        self.model, self.rng, self.actions = model, rng, Actions(space)
        self.is_scalar = space.space == "Discrete"
        self._lows = [] if space.continuous else space.bounds()[0].astype(int).tolist()
        self.lowest = self._lows[0] if self.is_scalar else 0
        self._starts = np.cumsum([0, *self.actions.choices]).tolist()

    def pick(self, group: str, count: int) -> int:
        """Return one of a group's options, such as a kind of edit."""
        if self.rng.random() < _EXPLORATION:
            return self.rng.randrange(count)
        first = _group_key(group)
        return self.rng.choices(range(count), [self.model.rate(first + n) for n in range(count)])[0]

    def picks(self, group: str, count: int, draws: int) -> list[int]:
        """Return what so many calls of `pick` might."""
        rates = [self.model.rate(_group_key(group) + option) for option in range(count)]
        floor = sum(rates) * _EXPLORATION / (1 - _EXPLORATION) / count
        return self.rng.choices(range(count), [rate + floor for rate in rates], k=draws)

    def note_pick(self, group: str, option: int, won: bool) -> None:
        self.model.note(_group_key(group) + option, won)

    def is_legal(self, action: Action, mask: Array | None) -> bool:
        if mask is None:
            return True
        if self.is_scalar:
            return bool(mask[action - self._lows[0]])
        return all(mask[index] for index in self._indices(action))

    def draw(self, context: int, mask: Array | None, *, greedy: bool = False) -> Action:
        """`greedy` suits a new list, in which each action gets only one try."""
        if self.actions.space.continuous:
            return self._executed(
                [self.rng.uniform(-1, 1) for _ in range(self.actions.space.width)]
            )
        parts = range(len(self._lows))
        drawn = tuple(self._choice(part, context, mask, None, greedy) for part in parts)
        return drawn[0] if self.is_scalar else drawn

    def draw_evenly(self, mask: Array | None) -> int:
        """Return any legal action of a Discrete space."""
        legal = range(self._starts[1]) if mask is None else mask.nonzero()[0].tolist()
        return int(self.rng.choice(legal)) + self.lowest

    def redraw(self, old: Action, context: int, mask: Array | None, spread: float) -> Action:
        """Return an action that differs, if one is legal. Of many parts, few change.

        Reals move by about `spread`, where their range is 2.
        """
        if self.is_scalar:
            return self._choice(0, context, mask, old, greedy=False)
        rng, width = self.rng, self.actions.space.width
        parts = rng.sample(range(width), min(width, rng.choice((1, 1, 2, 3))))
        if not self.actions.space.continuous:
            new = {part: self._choice(part, context, mask, old[part], False) for part in parts}
            return tuple(new.get(part, value) for part, value in enumerate(old))
        values = self.actions.to_policy(np.array(old)).tolist()
        is_free = rng.random() < _EXPLORATION
        spread = rng.choice(_NUDGES) if is_free else spread * 2 ** rng.gauss(0, 1)
        for part in parts if rng.random() < 0.5 else range(width):
            values[part] += rng.gauss(0, spread)
        return self._executed(values)

    def repair(self, action: Action, context: int, mask: Array | None) -> Action:
        """Draw anew the parts of an action that are masked."""
        if self.is_scalar or mask is None:
            return self.draw(context, mask)
        return tuple(
            action[part] if mask[index] else self._choice(part, context, mask, None, False)
            for part, index in enumerate(self._indices(action))
        )

    def note_action(self, old: Action, new: Action, context: int, won: bool) -> None:
        if self.actions.space.continuous:
            return
        for index, before in zip(self._indices(new), self._indices(old), strict=True):
            if index != before:
                self.model.note(context + index, won)
                self.model.note(_ANYWHERE + index, won)

    def _indices(self, action: Action) -> Sequence[int]:
        if self.is_scalar:
            return (action - self._lows[0],)
        return [s + a - low for a, s, low in zip(action, self._starts, self._lows, strict=False)]

    def _choice(
        self, part: int, context: int, mask: Array | None, old: int | None, greedy: bool
    ) -> int:
        rng, rate = self.rng, self.model.rate
        start, end = self._starts[part], self._starts[part + 1]
        shift = self._lows[part] - start
        legal = (
            range(start, end) if mask is None else (mask[start:end].nonzero()[0] + start).tolist()
        )
        if len(legal) > _MOST_COMPARED:
            legal = rng.sample(legal, _MOST_COMPARED)
        options = [index for index in legal if index + shift != old] or legal
        if len(options) == 1 or rng.random() < _EXPLORATION / (5 if greedy else 1):
            return int(rng.choice(options) + shift)
        power = 4 if greedy else 1.5
        weights = [rate(context + index, rate(_ANYWHERE + index)) ** power for index in options]
        return int(rng.choices(options, weights)[0] + shift)

    def _executed(self, values: list[float]) -> Action:
        return tuple(self.actions.to_executed(np.array(values)).tolist())


@functools.cache
def _group_key(group: str) -> int:
    return key_of(group)

"""The kinds of edit. Each changes a copy of a list, and leaves illegal actions to be repaired."""

import bisect
from collections.abc import Callable, Sequence

from kinlore.corpus.edit.player import Episode
from kinlore.corpus.edit.proposals import Action, Proposals

_AIMED = 0.9  # Of the edits go to steps at fault, where the environment names them.
_LATE = 0.3  # Of the edits go near the end, where actions decide when that comes.
_LONGEST_SHORT_STRETCH = 5
_FIRST_SPREAD, _LEAST_SPREAD = 0.3, 1e-6


class Edits:
    def __init__(self, proposals: Proposals, others: Sequence[list[Action]]) -> None:
        """`others` are the lists to cross with."""
        self._proposals, self._rng, self._others = proposals, proposals.rng, others
        self.parent = Episode([])
        self.faults: list[float] = []  # The running sum, over the parent's steps.
        self.redrawn: list[int] = []  # The steps that the last edit drew new actions for.
        self.may_end_anywhere = False
        self._spread = _FIRST_SPREAD
        self.kinds: tuple[Callable[[list[Action]], None], ...] = (
            self._resample_one, self._resample_two, self._resample_few, self._resample_stretch,
            self._swap, self._reverse, self._shift, self._cross, self._repeat, self._insert,
            self._delete,
            *([] if proposals.is_scalar else [self._resample_many]),
        )  # fmt: skip

    def apply(self, kind: int) -> list[Action]:
        actions, self.redrawn = list(self.parent.actions), []
        self.kinds[kind](actions)
        return actions

    def adapt_spread(self, gain: float) -> None:
        """Keep nudges to real actions so large that about three in ten do no harm."""
        self._spread = min(max(self._spread * (1.2 if gain >= 0 else 0.93), _LEAST_SPREAD), 1.0)

    def _step(self) -> int:
        count = len(self.parent.actions)
        if self.faults and self._rng.random() < _AIMED:
            return bisect.bisect_left(self.faults, self._rng.random() * self.faults[-1])
        if self.may_end_anywhere and self._rng.random() < _LATE:
            return count - int(count ** self._rng.random())
        return self._rng.randrange(count)

    def _stretch(self, longest: int) -> slice:
        """Short stretches are likelier. Each holds a step that `_step` chose."""
        count = len(self.parent.actions)
        length = min(round(2 * (max(longest, 2) / 2) ** self._rng.random()), count)
        start = min(max(self._step() - self._rng.randrange(length), 0), count - length)
        return slice(start, start + length)

    def _other_than(self, step: int) -> Action:
        old, context = self.parent.actions[step], self.parent.contexts[step]
        return self._proposals.redraw(old, context, self.parent.masks[step], self._spread)

    def redraw(self, actions: list[Action], steps: Sequence[int]) -> None:
        for step in steps:
            actions[step] = self._other_than(step)
        self.redrawn = list(dict.fromkeys(steps))

    def _resample_one(self, actions: list[Action]) -> None:
        self.redraw(actions, [self._step()])

    def _resample_two(self, actions: list[Action]) -> None:
        self.redraw(actions, [self._step(), self._step()])

    def _resample_few(self, actions: list[Action]) -> None:
        self.redraw(actions, [self._step() for _ in range(self._rng.randint(3, 4))])

    def _resample_many(self, actions: list[Action]) -> None:
        self.redraw(actions, [self._step() for _ in range(len(actions) // 3 + 1)])

    def _resample_stretch(self, actions: list[Action]) -> None:
        self.redraw(actions, range(len(actions))[self._stretch(_LONGEST_SHORT_STRETCH)])

    def _swap(self, actions: list[Action]) -> None:
        first, second = self._step(), self._step()
        actions[first], actions[second] = actions[second], actions[first]

    def _reverse(self, actions: list[Action]) -> None:
        stretch = self._stretch(len(actions))
        actions[stretch] = actions[stretch][::-1]

    def _shift(self, actions: list[Action]) -> None:
        """Move a few steps from one end of a stretch to the other."""
        stretch = self._stretch(len(actions))
        by = self._rng.choice((1, 1, 2, 3)) * self._rng.choice((1, -1))
        actions[stretch] = actions[stretch][by:] + actions[stretch][:by]

    def _cross(self, actions: list[Action]) -> None:
        if self._others:
            stretch = self._stretch(len(actions))
            actions[stretch] = self._rng.choice(self._others)[stretch] or actions[stretch]

    def _repeat(self, actions: list[Action]) -> None:
        """Hold one action, as control problems reward."""
        stretch = self._stretch(len(actions) // 4)
        self.redraw(actions, [stretch.start])
        actions[stretch], self.redrawn = [actions[stretch.start]] * len(actions[stretch]), []

    def _insert(self, actions: list[Action]) -> None:
        step = self._step()
        actions.insert(step, self._other_than(step))

    def _delete(self, actions: list[Action]) -> None:
        del actions[self._step()]

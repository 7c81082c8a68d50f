"""What all of a chain's episodes have had in common, which an edited list is made to keep."""

from collections import Counter

from kinlore.corpus.edit.player import Episode
from kinlore.corpus.edit.proposals import Action


class Shape:
    def __init__(self, first: Episode) -> None:
        self._sorted = sorted(first.actions)
        self.is_fixed = True  # In length.
        # Masks allow each action once, or the same number of times in every episode.
        self.is_ordering = first.masks[0] is not None

    def see(self, actions: list[Action]) -> None:
        self.is_fixed &= len(actions) == len(self._sorted)
        if self.is_ordering and len(set(actions)) < len(actions):
            self.is_ordering = sorted(actions) == self._sorted

    def fitted(self, actions: list[Action], parent: list[Action]) -> list[Action]:
        """Make the repairs that playing would make, so that a forecast is of the real list."""
        missing: list[Action] = []
        if self.is_ordering and sorted(actions) != sorted(parent):
            surplus = Counter(actions)
            surplus.subtract(parent)
            missing = [action for action, more in surplus.items() if more < 0 for _ in range(-more)]
            for action in [action for action, more in surplus.items() if more > 0]:
                for _ in range(surplus[action] - (action not in parent)):
                    step = _older_copy(action, actions, parent)
                    actions[step : step + 1] = [missing.pop()] if missing and self.is_fixed else []
        return (actions + (missing or parent[-1:]))[: len(parent)] if self.is_fixed else actions


def _older_copy(action: Action, actions: list[Action], parent: list[Action]) -> int:
    steps = [step for step, each in enumerate(actions) if each == action]
    unedited = [step for step in steps if parent[step : step + 1] == [action]]
    return (unedited or steps)[-1]

"""A back end's way to play a scout's short bursts of actions in one call."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from kinlore.base.tensors import Array
from kinlore.envs.batch import SavedState


class Bursts(NamedTuple):
    """Each array has a row for each arrival at a cell or an ending. The next call reuses them."""

    origins: Array  # Which start it went on from.
    visits: Array  # 1, and one more for each later step that left it there with the same return.
    totals: Array
    lengths: Array
    ended: Array
    landmarks: Array  # The bytes of `BatchEnv.landmarks`.
    saved_state: Callable[[int], SavedState]


@runtime_checkable
class PlaysBursts(Protocol):
    def play_bursts(
        self, starts: Sequence[SavedState], actions: Array, most_steps: int, *, fine: bool
    ) -> Bursts:
        """Play `actions[i]` from `starts[i]`, one burst after another, until the steps run out.

        The starts have snapshots and share a seed. Only `steps_taken` changes, and no row.
        """

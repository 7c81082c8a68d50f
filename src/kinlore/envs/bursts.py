"""What a back end may offer: bursts of actions and whole replays in one call, and hidden state."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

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


Watched = Literal["states", "observations"] | None


class Followed(NamedTuple):
    # For each path.
    played: Array
    terminated: Array
    ended: Array
    # The paths' steps end to end, those that were never played included.
    rewards: Array
    watched: list[Array]  # These also have a place for each path's start.


@runtime_checkable
class FollowsPaths(Protocol):
    def follow(self, seeds: Sequence[int], paths: Sequence[Array], watched: Watched) -> Followed:
        """Play each path from its seed. Only `steps_taken` changes, and no row."""


@runtime_checkable
class ShowsState(Protocol):
    """A stage is a number that rises with each step forward that cannot be undone."""

    def stages(self, rows: Array) -> Array: ...

    def stage_of(self, snapshot: bytes) -> int: ...

    def hide_state(self) -> None: ...


@runtime_checkable
class KeepsInfo(Protocol):
    def latest(self, row: int) -> tuple[Any, dict[str, Any]]:
        """Return the observation and the `info` that a row's last step or reset gave."""

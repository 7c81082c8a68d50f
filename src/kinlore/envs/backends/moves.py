"""What a compiled twin is asked, whether by Python or by the learner's kernels."""

from typing import NamedTuple

from kinlore.base.native.records import Bytes, Doubles, Longs


class Moves(NamedTuple):
    """Each has a place for each row that is stepped."""

    rows: Longs
    actions: Longs
    rewards: Doubles
    terminated: Bytes
    truncated: Bytes


class Controls(NamedTuple):
    """With these a kernel does what `BatchEnv.step` does."""

    kernel: int  # The address of the twin's step, which takes `job`, a count of moves and 1.
    job: int
    moves: Moves
    lengths: Longs
    returns: Doubles
    history: Longs
    history_width: int
    max_episode_steps: int
    counts: Longs  # Of steps taken and of episodes cut.

"""What Python and the twin's kernels tell each other. A kernel sees an array as a bare pointer."""

from typing import NamedTuple

from kinlore.base.native.records import Bytes, Doubles, Ints, Longs
from kinlore.envs.backends.moves import Moves


class Task(NamedTuple):
    """A task's sizes, and the tables that the twin's array operations use too."""

    width: int  # Of a row of the state.
    stride: int
    corner: int  # The first square inside the padding.
    side: int  # Of the view.
    sees_through_walls: int
    judge: int  # Its index in JUDGES, or -1.
    pickup_toggles: int
    limit: int
    headings: Longs
    offsets: Longs
    turns: Ints
    effects: Bytes
    swing: Ints
    observed: Bytes
    transparent: Bytes
    portable: Bytes
    is_door: Bytes
    door_state: Longs
    seen: Longs
    passed: Longs


class Copies(NamedTuple):
    task: Task
    # For each copy.
    grids: Ints
    lengths: Longs
    images: Bytes
    directions: Longs
    moves: Moves  # Its rows are also those to observe.


class Plan(NamedTuple):
    """A scout's bursts."""

    task: Task
    bursts: int
    steps: int
    longest: int  # An episode is cut off at this length.
    # For each burst.
    snapshots: Ints
    snapshot_width: int
    start_totals: Doubles
    start_lengths: Longs
    actions: Longs
    # For each arrival, as in `Bursts`.
    origins: Longs
    visits: Longs
    totals: Doubles
    lengths: Longs
    ended: Bytes
    landmarks: Bytes
    # Working memory.
    grid: Ints
    doors: Longs
    landmark_bytes: Longs  # One number: how many each arrival has.


class Walk(NamedTuple):
    """Paths to replay, end to end. What is seen has one place more for each path."""

    task: Task
    paths: int
    longest: int
    # For each path.
    grids: Ints
    bounds: Longs
    played: Longs
    terminated: Bytes
    # For each step.
    actions: Longs
    rewards: Doubles
    keys: Longs
    images: Bytes
    directions: Longs
    multipliers: Longs  # Of `hash_rows`.

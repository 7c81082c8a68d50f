"""Shortcuts in a real task that serves only to draw layouts. Each seed's layout stays the same."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.world_object import Wall

WALL = Wall()
_WORD = 2**32


def speed_up_resets(real: Any) -> None:
    real.gen_obs = lambda: None  # The twin makes its own.
    if _matches_numpy():
        real._rand_int = lambda low, high: draw_integer(real._np_random, low, high)


@contextlib.contextmanager
def one_wall() -> Iterator[None]:
    """Meanwhile every plain wall is `WALL`: making an object for each is a third of a reset."""
    across, down = Grid.horz_wall, Grid.vert_wall

    def horz_wall(grid: Any, x: int, y: int, length: Any = None, obj_type: Any = Wall) -> None:
        count = grid.width - x if length is None else length
        if obj_type is not Wall or not (0 <= x < x + count <= grid.width and 0 <= y < grid.height):
            return across(grid, x, y, length, obj_type)
        first = y * grid.width + x
        grid.grid[first : first + count] = [WALL] * count
        return None

    def vert_wall(grid: Any, x: int, y: int, length: Any = None, obj_type: Any = Wall) -> None:
        count = grid.height - y if length is None else length
        if obj_type is not Wall or not (0 <= y < y + count <= grid.height and 0 <= x < grid.width):
            return down(grid, x, y, length, obj_type)
        grid.grid[y * grid.width + x : (y + count) * grid.width : grid.width] = [WALL] * count
        return None

    Grid.horz_wall, Grid.vert_wall = horz_wall, vert_wall
    try:
        yield
    finally:
        Grid.horz_wall, Grid.vert_wall = across, down


def draw_integer(rng: np.random.Generator, low: int, high: int) -> int:
    """As `rng.integers`, which spends most of its time on its arguments (arXiv 1805.10941)."""
    span = int(high - low)
    if not 1 < span < _WORD:
        return int(rng.integers(low, high))
    bits = rng.bit_generator.ctypes
    while (product := bits.next_uint32(bits.state) * span) % _WORD < _WORD % span:
        pass
    return low + (int(product) >> 32)


@functools.cache
def _matches_numpy() -> bool:
    """NumPy may change its method in any release."""
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    spans = [2, 3, 4, 7, 25, 300, 70_000, 3 * 2**30] * 4
    return all(draw_integer(ours, 0, span) == theirs.integers(span) for span in spans)

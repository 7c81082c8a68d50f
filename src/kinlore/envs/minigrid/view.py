"""What the agent sees: which squares are in its view, and which of those are not hidden."""

import functools

import numpy as np

from kinlore.base.tensors import Array
from kinlore.envs.minigrid.squares import TRANSPARENT

WIDEST_VIEW = 9  # The table of `_light_table` has 4 ** side entries.


def headings(stride: int) -> Array:
    """Return the step, in a flat grid, for facing right, down, left and up."""
    return np.array([1, stride, -1, -stride])


def view_offsets(side: int, stride: int) -> Array:
    """Return [direction, across, along] offsets from the agent, who is mid-way on the last line."""
    ahead = headings(stride)[:, None, None]
    right = np.roll(ahead, -1, axis=0)
    across, along = np.indices((side, side))
    return ahead * (side - 1 - along) + right * (across - side // 2)


def visible(view: Array) -> Array:
    """Return which squares of [rows, across, along] looks can be seen."""
    side = view.shape[1]
    seen_table, passed_table, unpacked = _light_table(side)
    clear = (1 << np.arange(side)) @ TRANSPARENT.take(view)
    seen = np.empty_like(clear)
    light = np.full(len(view), 1 << side // 2)
    for along in reversed(range(side)):
        index = light << side | clear[:, along]
        seen[:, along], light = seen_table.take(index), passed_table.take(index)
    return unpacked.take(seen, axis=0).transpose(0, 2, 1)


@functools.cache
def _light_table(side: int) -> tuple[Array, Array, Array]:
    """For each (lit, clear) pair of bit masks on a line: what is seen, and what lights the next."""
    full = (1 << side) - 1
    seen, clear = np.divmod(np.arange(1 << 2 * side), 1 << side)
    for _ in range(side):
        shining = seen & clear
        spread = (shining | shining << 1 | shining >> 1) & full
        seen = seen | spread
    unpacked = (np.arange(full + 1)[:, None] >> np.arange(side) & 1).astype(np.uint8)
    return seen, spread, unpacked

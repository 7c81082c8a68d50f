"""What the agent sees: which squares are in its view, and which of those are not hidden."""

import functools

import numpy as np

from kinlore.base.tensors import Array
from kinlore.envs.backends.minigrid.squares import TRANSPARENT
from kinlore.envs.backends.namespace import AnyArray, Namespace

WIDEST_VIEW = 9  # The visibility tables have 4 ** side entries.


def headings(stride: int) -> Array:
    """Return the step, in a flat grid, for facing right, down, left and up."""
    return np.array([1, stride, -1, -stride])


def view_offsets(side: int, stride: int) -> Array:
    """Return [direction, across, along] offsets from the agent, who is mid-way on the last line."""
    ahead = headings(stride)[:, None, None]
    right = np.roll(ahead, -1, axis=0)
    across, along = np.indices((side, side))
    return ahead * (side - 1 - along) + right * (across - side // 2)


@functools.cache
def visibility_tables(side: int) -> tuple[Array, Array]:
    """For each (lit, clear) pair of bit masks on a line: what is seen, and what lights the next."""
    seen, clear = np.divmod(np.arange(1 << 2 * side), 1 << side)
    for _ in range(side):
        shining = seen & clear
        spread = (shining | shining << 1 | shining >> 1) & ((1 << side) - 1)
        seen = seen | spread
    return seen, spread << side


class Visibility:
    def __init__(self, side: int, xp: Namespace) -> None:
        self._side, self._xp = side, xp
        seen, passed = visibility_tables(side)
        self._seen = xp.upload((seen[:, None] >> np.arange(side) & 1).astype(np.uint8))
        self._passed = xp.upload(passed)
        # As floats, since GPUs multiply no integer matrices. Powers of two lose nothing in TF32.
        self._clear = xp.upload(TRANSPARENT.astype(np.float32))
        bits = np.kron(2.0 ** np.arange(side)[:, None], np.eye(side))
        self._bits = xp.upload(bits.astype(np.float32))

    def visible(self, view: AnyArray) -> AnyArray:
        """Return which squares of [rows, across, along] looks can be seen."""
        xp, side = self._xp, self._side
        clear = xp.cast(xp.take(self._clear, view).reshape(len(view), -1) @ self._bits, "int64")
        *farther, nearest = clear.T
        lines = [nearest + (1 << side // 2 << side)]
        for line in reversed(farther):
            lines.append(self._passed[lines[-1]] + line)
        return xp.take(self._seen, xp.stack(lines[::-1]).T).swapaxes(1, 2)

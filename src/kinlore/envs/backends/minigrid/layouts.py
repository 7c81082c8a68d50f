"""Shortcuts in a real task that serves only to draw layouts. Each seed's layout stays the same."""

import functools
from typing import Any

import numpy as np

_WORD = 2**32


def speed_up_resets(real: Any) -> None:
    real.gen_obs = lambda: None  # The twin makes its own.
    if _matches_numpy():
        real._rand_int = lambda low, high: draw_integer(real._np_random, low, high)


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

"""Which of a problem's discoveries to keep: good ones that differ from each other."""

import itertools
from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery

POOL_SIZE = 12
_LEAST_DISTANCE = 0.1


def varied(best_first: Sequence[Discovery], most: int = POOL_SIZE) -> list[Discovery]:
    """Keep the best, and each next one that is unlike all that are kept."""
    kept: list[Discovery] = []
    for found in best_first:
        if len(kept) < most and all(
            distance(found.actions, other.actions) >= _LEAST_DISTANCE for other in kept
        ):
            kept.append(found)
    return kept


def distance(first: Array, second: Array) -> float:
    """Return the share of steps that differ. Orderings are compared by who is next to whom."""
    shared, longest = min(len(first), len(second)), max(len(first), len(second))
    near = 0.05 * np.ptp(first) if first.dtype.kind == "f" else 0
    same = (np.abs(first[:shared] - second[:shared]) <= near).sum() / first.shape[1]
    if first.shape[1] == 1 and len(np.unique(first)) == len(first) > 2:
        own, other = (
            set(map(frozenset, itertools.pairwise(actions[:, 0].tolist())))
            for actions in (first, second)
        )
        same = max(same, len(own & other) + 1)
    return float(1 - same / longest)

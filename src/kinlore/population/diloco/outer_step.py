"""Pool what siblings learned: move their common start by their mean change, with momentum."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from statistics import median_low

import numpy as np

from kinlore.base.tensors import LEARNED_SECTIONS, Array

# With 0.9 and 0.7, merges overshoot and Taxi stays unsolved.
_STEP = 0.8
_MOMENTUM = 0.5
_MOST_CHANGE = 2.0  # Times the median sibling's.


def merge(
    start: Mapping[str, Array], siblings: Iterable[Mapping[str, Array]], trained: Collection[str]
) -> dict[str, Array]:
    """Return the merged checkpoint. `trained` names the weights among its arrays.

    A plain average only smooths the siblings' noise. The gain comes from going further than any
    of them did, along the direction that successive generations agree on (Nesterov momentum).
    Statistics and the optimiser's moments are averaged. Momentum lasts while `start` is a merge.
    """
    totals: dict[str, Array] = {}
    count = 0
    for sibling in siblings:  # One at a time, so that memory does not grow with the population.
        count += 1
        for name, array in sibling.items():
            if name.startswith(LEARNED_SECTIONS):
                totals[name] = totals.get(name, 0.0) + array.astype(np.float64)
    merged = {}
    for name, total in totals.items():
        merged[name] = (total / count).astype(sibling[name].dtype)
        if name in trained:
            change = merged[name] - start[name]
            velocity = _MOMENTUM * start.get(f"velocity/{name}", 0.0) + change
            merged[name] = start[name] + _STEP * (change + _MOMENTUM * velocity)
            merged[f"velocity/{name}"] = velocity
    return merged


def shifted(
    start: Mapping[str, Array], changes: Iterable[tuple[Mapping[str, Array], Mapping[str, Array]]],
    trained: Collection[str],
) -> dict[str, Array]:  # fmt: skip
    """Return the weights of `start`, changed as each checkpoint was from its base."""
    weights = {name: start[name] for name in trained}
    for base, checkpoint in changes:
        weights = {name: own + (checkpoint[name] - base[name]) for name, own in weights.items()}
    return weights


def capped(
    start: Mapping[str, Array], siblings: Callable[[], Iterable[Mapping[str, Array]]]
) -> Iterator[dict[str, Array]]:
    """Shorten each array's change where it is far beyond the usual, which half cannot raise."""
    names = [name for name in start if name.startswith(LEARNED_SECTIONS)]

    def change(sibling: Mapping[str, Array], name: str) -> Array:
        return sibling[name].astype(np.float64) - start[name]

    def length(values: Array) -> float:
        return float(np.sqrt(np.square(values).sum()))

    sizes = [[length(change(sibling, name)) for name in names] for sibling in siblings()]
    limits = [_MOST_CHANGE * median_low(column) for column in zip(*sizes, strict=True)]
    for sibling, own in zip(siblings(), sizes, strict=True):
        arrays = dict(sibling)
        for name, size, limit in zip(names, own, limits, strict=True):
            if size > limit:
                shortened = start[name] + change(sibling, name) * (limit / size)
                arrays[name] = np.asarray(shortened).astype(sibling[name].dtype)
        yield arrays

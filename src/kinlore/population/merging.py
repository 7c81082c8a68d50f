"""Pool what siblings learned: move their common start by their mean change, with momentum."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from kinlore.base.tensors import LEARNED_SECTIONS, Array

# With 0.9 and 0.7, merges overshoot and Taxi stays unsolved.
_STEP = 0.8
_MOMENTUM = 0.5


def merge(
    start: Mapping[str, Array], siblings: Sequence[Mapping[str, Array]], trained: Collection[str]
) -> dict[str, Array]:
    """Return the merged checkpoint. `trained` names the weights among its arrays.

    A plain average only smooths the siblings' noise. The gain comes from going further than any
    of them did, along the direction that successive generations agree on (Nesterov momentum).
    Statistics and the optimiser's moments are averaged. Momentum lasts while `start` is a merge.
    """
    merged = {}
    for name, first in siblings[0].items():
        if not name.startswith(LEARNED_SECTIONS):
            continue
        merged[name] = np.mean([sibling[name] for sibling in siblings], axis=0).astype(first.dtype)
        if name in trained:
            change = merged[name] - start[name]
            velocity = _MOMENTUM * start.get(f"velocity/{name}", 0.0) + change
            merged[name] = start[name] + _STEP * (change + _MOMENTUM * velocity)
            merged[f"velocity/{name}"] = velocity
    return merged

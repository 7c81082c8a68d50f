"""Cells: groups of states that a scout treats as one place."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.environment import Part
from kinlore.envs.batch import BatchEnv, hash_rows

_FEW_VALUES = 32
_EXACT_IMAGE_SIDE = 32
_COARSE_IMAGE_SIDE = 12
_COARSE_LEVELS = 8
_FINE_DETAIL = 4


def vector_values(env: BatchEnv, rows: Array) -> Array:
    """Return the rows' vector parts side by side."""
    parts = zip(env.recipe.facts.parts, env.observations, strict=True)
    vectors = [array[rows].reshape(len(rows), -1) for part, array in parts if part.kind == "vector"]
    return np.concatenate([np.zeros((len(rows), 0)), *vectors], axis=1)


def cell_widths(samples: Array) -> list[float]:
    """Return a cell's width along each column of vectors seen in random play."""
    widths = []
    for column in samples.T:
        values = np.unique(column)
        if len(values) == 1:
            widths.append(0.25)  # Random play never changed it, so any real change is news.
        elif len(values) <= _FEW_VALUES:
            widths.append(max(float(np.diff(values).min()), float(column.std()) / _FEW_VALUES))
        else:
            widths.append(float(column.std()))
    return widths


def can_refine(env: BatchEnv) -> bool:
    facts = env.recipe.facts
    return facts.twin or facts.has("vector") or facts.has("image")


def cell_keys(env: BatchEnv, rows: Array, widths: Array, *, fine: bool) -> list[int]:
    """Cells are coarse at first, and `fine` for a seed on which those led nowhere."""
    if landmarks := env.landmarks(rows, fine=fine):
        return hash_rows(landmarks).tolist()
    detail = _FINE_DETAIL if fine else 1
    widths = widths / detail
    pieces = [np.rint(vector_values(env, rows) / widths).astype(np.int64)] if len(widths) else []
    for part, array in zip(env.recipe.facts.parts, env.observations, strict=True):
        if part.kind == "image":
            pieces.append(_coarse(part, array[rows], detail))
        elif part.kind != "vector":
            pieces.append(array[rows])
    return hash_rows(pieces).tolist()


def _coarse(part: Part, images: Array, detail: int) -> Array:
    long_axes: Sequence[int] = [
        a for a, side in enumerate(part.shape, 1) if side > _EXACT_IMAGE_SIDE
    ]
    if not long_axes and part.dtype == "uint8":
        return images
    images = (images.astype(np.float32) - min(part.low)) / (max(part.high) - min(part.low))
    for axis in long_axes:
        edges = np.linspace(0, images.shape[axis], _COARSE_IMAGE_SIDE + 1).astype(int)
        sums = np.add.reduceat(images, edges[:-1], axis=axis)
        images = (sums.swapaxes(axis, -1) / np.diff(edges)).swapaxes(axis, -1)
    return (images * _COARSE_LEVELS * detail).astype(np.uint8)

"""Cells: groups of states that a scout treats as one place."""

from typing import NamedTuple

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.environment import Part
from kinlore.envs.batch import BatchEnv, hash_rows

_FEW_VALUES = 32
_EXACT_IMAGE_SIDE = 32
_FRAME_SIDE, _SCENE_SIDE = 21, 3
_SHADES = 16
_FINE_DIVISIONS = 4
DETAILS = 2**22  # How many different ones a frontier can tell apart.
_SPREAD = 2_654_435_761  # Odd, so that a frame's own details never collide.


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


class Cells(NamedTuple):
    """Where some rows are."""

    keys: list[int]
    # [rows, pixels] hashes of each pixel's shade in its scene, or None. A frame makes a new cell
    # only if one of them is new: else every mix of moving things would be a place of its own.
    details: Array | None = None


def can_refine(env: BatchEnv) -> bool:
    facts = env.recipe.facts
    return facts.twin or facts.has("vector") or any(map(_is_frame, facts.parts))


def find_cells(env: BatchEnv, rows: Array, widths: Array, *, fine: bool) -> Cells:
    """Cells are coarse at first, and `fine` for a seed on which those led nowhere."""
    if landmarks := env.landmarks(rows, fine=fine):
        return Cells(hash_rows(landmarks).tolist())
    widths = widths / _FINE_DIVISIONS if fine else widths
    pieces = [np.rint(vector_values(env, rows) / widths).astype(np.int64)] if len(widths) else []
    frames, scenes = [], []
    for part, array in zip(env.recipe.facts.parts, env.observations, strict=True):
        if _is_frame(part):
            images = array[rows, -1:] if env.recipe.facts.atari else array[rows]
            small = _shrink(part, images, _FRAME_SIDE)
            frames.append(_shades(part, small))
            scenes.append(_shades(part, _shrink(part, small, _SCENE_SIDE)))
        elif part.kind == "image" and part.dtype != "uint8":
            pieces.append(_shades(part, array[rows]))
        elif part.kind != "vector":
            pieces.append(array[rows])
    keys = hash_rows([*pieces, *frames]).tolist()
    if fine or not frames:
        return Cells(keys)
    context = hash_rows([*pieces, *scenes, np.maximum(env.returns[rows], 0)]) >> np.uint64(32)
    shades = np.concatenate(frames, axis=1)
    pixels = np.arange(shades.shape[1]) * (_SHADES + 1) + shades
    return Cells(keys, (context.astype(np.int64)[:, None] + pixels * _SPREAD) % DETAILS)


def _is_frame(part: Part) -> bool:
    return part.kind == "image" and max(part.shape) > _EXACT_IMAGE_SIDE


def _shrink(part: Part, images: Array, side: int) -> Array:
    for axis in (a for a, length in enumerate(part.shape, 1) if length > _EXACT_IMAGE_SIDE):
        edges = np.linspace(0, images.shape[axis], side + 1).astype(int)
        sums = np.add.reduceat(images, edges[:-1], axis=axis, dtype=np.float32)
        images = (sums.swapaxes(axis, -1) / np.diff(edges)).swapaxes(axis, -1)
    return images


def _shades(part: Part, images: Array) -> Array:
    scaled = (images - min(part.low)) / part.span
    return (scaled.clip(0, 1) * _SHADES).astype(np.uint8).reshape(len(images), -1)

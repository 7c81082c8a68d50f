"""Cells: groups of states that a scout treats as one place."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from kinlore.base.tensors import Array
from kinlore.config.environment import Part
from kinlore.config.record import Record
from kinlore.corpus.explore.own_cells import own_keys
from kinlore.envs.batch import BatchEnv, hash_rows

_FEW_VALUES = 32
_MOST_SAMPLES = 2_000_000
_EXACT_IMAGE_SIDE = 32
_FRAME_SIDE, _SCENE_SIDE = 21, 3
_SHADES = 16
_LOOK, _LOOKS = np.array([18, 3, 1]), 256  # A grid's square as one number, and how many there are.
_FINE_DIVISIONS = 4
_CELLS_PER_DOUBLING = 4
_FARTHEST_CELL = 2.0**62
DETAILS = 2**22  # How many different ones a frontier can tell apart.
_SPREAD = 2_654_435_761  # Odd, so that a frame's own details never collide.


def vector_values(env: BatchEnv, rows: Array) -> Array:
    """Return the rows' vector parts side by side."""
    parts = zip(env.recipe.facts.parts, env.observations, strict=True)
    vectors = [array[rows].reshape(len(rows), -1) for part, array in parts if part.kind == "vector"]
    return np.concatenate([np.zeros((len(rows), 0)), *vectors], axis=1)


class CellSizes(Record):
    """How observations are cut into cells, from what random play saw of them."""

    cell_widths: tuple[float, ...] = ()  # Along each column of the vectors; 0 if it never changed.
    # Surveys before workspace format 4 have neither of these, and go by 0 and the spaces' bounds.
    cell_origins: tuple[float, ...] = ()
    channel_ranges: dict[str, tuple[tuple[float, float], ...]] = Field(default_factory=dict)


class ObservationSample:
    """Gathers what `CellSizes` are made from."""

    def __init__(self, env: BatchEnv) -> None:
        self._env = env
        self._vectors: list[Array] = []
        self._ranges: dict[str, tuple[Array, Array]] = {}

    def note(self, rows: Array) -> None:
        env = self._env
        if not self._vectors or len(self._vectors) * self._vectors[0].size < _MOST_SAMPLES:
            self._vectors.append(vector_values(env, rows))
        for part, array in zip(env.recipe.facts.parts, env.observations, strict=True):
            # An Atari game's later screens have shades that its first lacks.
            if part.kind == "image" and not env.recipe.facts.atari:
                images = array[rows]
                others = tuple(set(range(images.ndim)) - {_channel_axis(part)})
                low, high = np.ravel(images.min(others)), np.ravel(images.max(others))
                lowest, highest = self._ranges.get(part.label, (low, high))
                self._ranges[part.label] = np.minimum(lowest, low), np.maximum(highest, high)

    def sizes(self) -> CellSizes:
        columns = [_origin_and_width(column) for column in np.concatenate(self._vectors).T]
        return CellSizes(
            cell_origins=tuple(origin for origin, _ in columns),
            cell_widths=tuple(width for _, width in columns),
            channel_ranges={
                label: tuple(zip(low.tolist(), high.tolist(), strict=True))
                for label, (low, high) in self._ranges.items()
            },
        )


def _origin_and_width(column: Array) -> tuple[float, float]:
    values = np.unique(column)
    if len(values) == 1:
        return float(values[0]), 0.0
    if len(values) > _FEW_VALUES:
        return 0.0, float(column.std())
    return float(values[0]), max(float(np.diff(values).min()), float(column.std()) / _FEW_VALUES)


def _channel_axis(part: Part) -> int | None:
    """Return it for a batch of images."""
    axes = len(part.shape)
    return None if axes == 2 else axes if part.channels_last else axes - 2


class Cells(NamedTuple):
    """Where some rows are."""

    keys: list[int]
    # [rows, places] hashes of what each pixel or square shows in its scene, or None. A view makes
    # a new cell only if one is new: else every mix of moving things would be a place of its own.
    details: Array | None = None


def can_refine(env: BatchEnv) -> bool:
    facts = env.recipe.facts
    if env.recipe.settings.corpus.cell_function:
        return False
    return (
        env.exact_state
        or facts.has("vector")
        or facts.has("grid")
        or any(map(_is_frame, facts.parts))
    )


def find_cells(env: BatchEnv, rows: Array, sizes: CellSizes, *, fine: bool) -> Cells:
    """Cells are coarse at first, and `fine` for a seed on which those led nowhere."""
    if function := env.recipe.settings.corpus.cell_function:
        return Cells(own_keys(env, rows, function))
    if landmarks := env.landmarks(rows, fine=fine):
        return Cells(hash_rows(landmarks).tolist())
    pieces = [_places(vector_values(env, rows), sizes, fine=fine)] if sizes.cell_widths else []
    others, frames, scenes, grids = list(pieces), [], [], list[Array]()
    for part, array in zip(env.recipe.facts.parts, env.observations, strict=True):
        if _is_frame(part):
            images = array[rows, -1:] if env.recipe.facts.atari else array[rows]
            small = _shrink(part, _in_range(part, images, sizes), _FRAME_SIDE)
            frames.append(_shades(part, small, sizes))
            scenes.append(_shades(part, _shrink(part, small, _SCENE_SIDE), sizes))
        elif part.kind == "image" and array.dtype != np.uint8:
            pieces.append(_shades(part, _in_range(part, array[rows], sizes), sizes))
            others.append(pieces[-1])
        elif part.kind != "vector":
            pieces.append(array[rows])
            (grids if part.kind == "grid" else others).append(pieces[-1])
    keys = hash_rows([*pieces, *frames]).tolist()
    if fine or not (frames or grids):
        return Cells(keys)
    scenes += [grid[:, grid.shape[1] // 2, -1] for grid in grids]  # What the agent holds.
    context = hash_rows([*others, *scenes, np.maximum(env.returns[rows], 0)]) >> np.uint64(32)
    shades = np.concatenate([*frames, *((g @ _LOOK).reshape(len(g), -1) for g in grids)], axis=1)
    pixels = np.arange(shades.shape[1]) * (_LOOKS if grids else _SHADES + 1) + shades
    return Cells(keys, (context.astype(np.int64)[:, None] + pixels * _SPREAD) % DETAILS)


def _places(values: Array, sizes: CellSizes, *, fine: bool) -> Array:
    divisions, widths = _FINE_DIVISIONS if fine else 1, np.array(sizes.cell_widths)
    distances, unchanged = values - (sizes.cell_origins or 0), widths == 0
    places = np.rint(distances / (np.where(unchanged, np.inf, widths) / divisions))
    if unchanged.any():  # Any change there is news, and nothing says what a large one is.
        fractions, exponents = np.frexp(distances[:, unchanged])
        steps = 2 * _CELLS_PER_DOUBLING * divisions
        places[:, unchanged] = 2 * steps * exponents + np.trunc(steps * fractions)
    return places.clip(-_FARTHEST_CELL, _FARTHEST_CELL).astype(np.int64)


def _is_frame(part: Part) -> bool:
    return part.kind == "image" and max(part.shape) > _EXACT_IMAGE_SIDE


def _shrink(part: Part, images: Array, side: int) -> Array:
    for axis in (a for a, length in enumerate(part.shape, 1) if length > _EXACT_IMAGE_SIDE):
        edges = np.linspace(0, images.shape[axis], side + 1).astype(int)
        sums = np.add.reduceat(images, edges[:-1], axis=axis, dtype=np.float32)
        images = (sums.swapaxes(axis, -1) / np.diff(edges)).swapaxes(axis, -1)
    return images


def _in_range(part: Part, images: Array, sizes: CellSizes) -> Array:
    """Put what random play saw of each channel between 0 and 1, if the survey noted that."""
    if part.label not in sizes.channel_ranges:
        return images
    shape = [-1 if axis == _channel_axis(part) else 1 for axis in range(images.ndim)]
    low, high = (end.reshape(shape) for end in np.array(sizes.channel_ranges[part.label]).T)
    changes, spans = images - low, high - low
    return np.divide(changes, spans, out=np.sign(changes) / 2, where=spans > 0)


def _shades(part: Part, images: Array, sizes: CellSizes) -> Array:
    if part.label in sizes.channel_ranges:  # Shades beyond the range go round, to stay apart.
        shades = np.floor(images * _SHADES) % (_SHADES + 1)
    else:
        shades = ((images - min(part.low)) / part.span).clip(0, 1) * _SHADES
    return shades.astype(np.uint8).reshape(len(images), -1)

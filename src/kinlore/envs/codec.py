"""Between what a Gymnasium environment gives and takes, and the arrays that kinlore keeps."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kinlore.base.errors import brief
from kinlore.base.seeds import stream
from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts, Leaf, Part

Observations = list[Array]  # One array for each part; the first axis is the batch.
TEXT_WIDTH = 64
MASK_KEY = "action_mask"
LARGEST_VALUE = 1e60  # Merging squares a variance, and the result must fit float64.
_USUAL_DTYPES = {"vector": "float32", "discrete": "int64"}


def allocate(parts: Sequence[Part], size: int) -> Observations:
    return [np.zeros((size, *part.shape), part.kept_as or _usual_dtype(part)) for part in parts]


def _usual_dtype(part: Part) -> str:
    return _USUAL_DTYPES.get(part.kind, part.dtype)


def dtype_to_keep(part: Part, observation: Any) -> str:
    """Return a type that holds both what the space declares and what the environment gave."""
    try:
        given = np.asarray(functools.reduce(operator.getitem, part.path, observation))
    except (LookupError, TypeError, ValueError):
        return _usual_dtype(part)  # `store` names the fault.
    if part.kind not in ("vector", "image") or given.dtype.kind not in "biuf":
        return _usual_dtype(part)
    if part.kind == "image" and np.dtype(part.dtype).kind != "f":
        fits = given.dtype.kind != "f" and _holds(np.dtype(part.dtype), given)
        return part.dtype if fits else str(np.result_type(np.float32, part.dtype))
    return str(np.result_type(np.float32, part.dtype, given.dtype))


def _holds(dtype: np.dtype[Any], values: Array) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        return bool((values.astype(dtype) == values).all())


def store(parts: Sequence[Part], batch: Observations, row: int, observation: Any) -> None:
    """Copy one observation into a batch. Raise ValueError if it does not fit the space."""
    for part, array in zip(parts, batch, strict=True):
        value = observation
        try:
            for key in part.path:
                value = value[key]
            if (
                type(value) is np.ndarray
                and value.shape == part.shape
                and value.dtype is array.dtype
            ):
                array[row] = value
                continue
            value = encode_text(value) if part.kind == "text" else np.asarray(value)
            if value.shape == part.shape or value.size == part.width == 1:
                if value.dtype == array.dtype or not _is_spoiled(part, value, array.dtype):
                    array[row] = value.reshape(part.shape)
                    continue
                found = None
            else:
                found = f"shape {value.shape}"
        except (LookupError, TypeError, ValueError, AttributeError):
            found = brief(value)
        if found:
            raise ValueError(f"{part.label} must be numbers of shape {part.shape}, but got {found}")
        lost = next(each for each in value.ravel() if not _holds(array.dtype, each))
        raise ValueError(
            f"{part.label} holds {lost}, which its space's type, {part.dtype}, cannot hold. "
            "Declare a Box of floats, or give values of that type"
        )


def _is_spoiled(part: Part, value: Array, dtype: np.dtype[Any]) -> bool:
    """Whether a type of whole numbers would cut the values down, or wrap them around."""
    return part.scale_free and dtype.kind != "f" and not _holds(dtype, value)


def check_values(parts: Sequence[Part], batch: Observations) -> None:
    """Raise ValueError for values that would poison a network."""
    for part, array in zip(parts, batch, strict=True):
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{part.label} holds NaN or infinity")
        if part.kept_as == "float64" and (largest := np.abs(array).max(initial=0)) > LARGEST_VALUE:
            raise ValueError(f"{part.label} holds {largest:.3g}; the limit is {LARGEST_VALUE:g}")
        if part.kind == "discrete":
            flat = array.reshape(len(array), -1)
            outside = (flat < part.low) | (flat > part.high)
            if outside.any():
                raise ValueError(f"{part.label} holds {flat[outside][0]}, outside its space")


@functools.lru_cache(maxsize=4096)
def encode_text(text: str) -> Array:
    """Sum a fixed random vector for each word in its place, which needs no vocabulary."""
    words = text.split()
    vectors = [
        stream(place, word).choice([-1.0, 1.0], TEXT_WIDTH) for place, word in enumerate(words)
    ]
    return (sum(vectors, np.zeros(TEXT_WIDTH)) / max(len(words), 1)).astype(np.float32)


def action_dtype(space: Leaf) -> np.dtype[Any]:
    """Actions are kept as [steps, width] arrays of the values executed, in this type."""
    return np.dtype(space.dtype if space.continuous else np.int64)


def to_env_actions(space: Leaf, actions: Array) -> list[Any]:
    if space.space == "Discrete":
        return actions[:, 0].tolist()
    shaped = actions.astype(space.dtype).reshape(len(actions), *space.shape)
    return [shaped[index, ...] for index in range(len(actions))]


def to_env_action(space: Leaf, action: Array) -> Any:
    return to_env_actions(space, action[None])[0]


def mask_in(facts: EnvFacts, observation: Any) -> Any:
    """Return the mask that an observation holds, if that is where this environment puts it."""
    return observation[MASK_KEY] if facts.masks == "observation" else None


def read_mask(space: Leaf, choices: Sequence[int], given: Any) -> Array:
    """Return one flag for each choice of each action. Raise ValueError if none can be played."""
    if given is None:
        raise ValueError("the action mask is missing")
    try:
        pieces = given if isinstance(given, tuple) else [given]
        mask = np.concatenate([np.ravel(piece) for piece in pieces]).astype(bool)
    except (TypeError, ValueError):
        raise ValueError(f"the action mask is {brief(given)}, not an array of flags") from None
    if len(mask) != sum(choices):
        raise ValueError(
            f"the action mask has {len(mask)} entries, but the {space.space} action space "
            f"needs {sum(choices)}"
        )
    groups = [mask] if len(choices) == 1 else np.split(mask, np.cumsum(choices)[:-1])
    if not all(group.any() for group in groups):
        raise ValueError("the action mask allows no legal action")
    return mask

"""Gymnasium's spaces, rebuilt from their plain descriptions."""

import functools
import operator
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from kinlore.config.environment import Leaf, Part

_LONGEST_TEXT = 4096  # A description keeps no limit, and Gymnasium needs one.


def leaf_space(leaf: Leaf) -> spaces.Space[Any]:
    """Text is described as the floats that a network gets for it."""
    low, high = (bound.reshape(leaf.shape) for bound in leaf.bounds())
    dtype = np.dtype(leaf.dtype)
    if leaf.space == "Discrete":
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    if leaf.space == "MultiDiscrete":
        return spaces.MultiDiscrete(high - low + 1, dtype.type, start=low)
    if leaf.space == "MultiBinary":
        return spaces.MultiBinary(leaf.shape[0] if len(leaf.shape) == 1 else leaf.shape)
    return spaces.Box(_bound(low, dtype), _bound(high, dtype), dtype=dtype.type)


def _bound(values: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind not in "iu":
        return values.astype(dtype)
    most = np.iinfo(dtype).max  # As a float, that of 64 bits is rounded up and out of range.
    return np.where(values < most, np.where(values < most, values, 0).astype(dtype), most)


def observation_space(parts: Sequence[Part]) -> spaces.Space[Any]:
    text = spaces.Text(_LONGEST_TEXT, min_length=0, charset=string.printable)
    leaves = [text if part.kind == "text" else leaf_space(part) for part in parts]
    return nest(parts, leaves, spaces.Dict, spaces.Tuple)


def nest(
    parts: Sequence[Part], leaves: Sequence[Any], as_dict: Any = dict, as_tuple: Any = tuple
) -> Any:
    """Put a value for each part into the structure of an observation."""

    def build(entries: list[tuple[tuple[str | int, ...], Any]]) -> Any:
        if not entries[0][0]:
            return entries[0][1]
        keys = list(dict.fromkeys(path[0] for path, _ in entries))
        children = [
            build([(path[1:], leaf) for path, leaf in entries if path[0] == k]) for k in keys
        ]
        if keys == list(range(len(keys))):
            return as_tuple(children)
        return as_dict(list(zip(keys, children, strict=True)))

    return build([(part.path, leaf) for part, leaf in zip(parts, leaves, strict=True)])


def leaves_of(parts: Sequence[Part], observation: Any) -> list[Any]:
    return [functools.reduce(operator.getitem, part.path, observation) for part in parts]

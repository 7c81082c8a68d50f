"""An environment's arguments as JSON, with nothing lost and no pickle.

What JSON has no form for becomes a dictionary with one tagged key, such as {"$tuple": [1, 2]}.
"""

import math
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from kinlore.base.errors import InputError, brief

MAX_DEPTH = 20
MAX_ARRAY_SIZE = 100_000  # Every unit repeats its study's arguments.
_ARRAY_KINDS = "biufU"


def encode(value: Any, name: str, depth: int = 0) -> Any:
    """Return the JSON form of the argument `name`. That form encodes as itself."""
    if depth > MAX_DEPTH:
        raise InputError(f"{name} is nested more than {MAX_DEPTH} deep.")

    def inner(item: Any) -> Any:
        return encode(item, name, depth + 1)

    if isinstance(value, np.generic) and value.dtype.kind in _ARRAY_KINDS:
        value = value.item()
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        items = [inner(item) for item in value]
        return items if kind is list else {"$tuple": items}
    if kind in (dict, OrderedDict):
        if _tag(value):
            return _checked(value, name)
        if all(type(key) is str for key in value):
            return {key: inner(item) for key, item in value.items()}
        return {"$dict": [[inner(key), inner(item)] for key, item in value.items()]}
    if isinstance(value, PurePath):
        return {"$path": value.as_posix()}
    if kind is np.ndarray and value.dtype.kind in _ARRAY_KINDS and value.dtype.name != "float128":
        if value.size > MAX_ARRAY_SIZE:
            raise InputError(
                f"{name} holds an array of {value.size:,} values; the limit is "
                f"{MAX_ARRAY_SIZE:,}. Save it in a file, and pass the file's path."
            )
        dtype = value.dtype.str if value.dtype.kind == "U" else value.dtype.name
        values = inner(value.ravel().tolist())
        return {"$array": {"dtype": dtype, "shape": list(value.shape), "values": values}}
    raise InputError(
        f"{name} holds {brief(value)}, a {kind.__name__}, which cannot be sent to kinlore's other "
        "processes. Arguments can be numbers, text, paths, NumPy arrays of numbers or text, and "
        "lists, tuples and dictionaries of those. Make anything else in a function, and train "
        "module:function."
    )


def decode(value: Any) -> Any:
    """Return a new copy of what was encoded, which an environment is free to change."""
    return _read(value, _EXACT)


def untagged(value: Any) -> Any:
    """Return the nearest plain JSON: tuples and arrays as lists, and keys and paths as text."""
    return _read(value, _PLAIN)


def _read(value: Any, readers: dict[str, Callable[[Any], Any]]) -> Any:
    if isinstance(value, list | tuple):
        return [_read(item, readers) for item in value]
    if not isinstance(value, dict):
        return value
    if tag := _tag(value):
        return readers[tag](_read(value[tag], readers))
    return {key: _read(item, readers) for key, item in value.items()}


def _tag(value: dict[Any, Any]) -> str | None:
    key = next(iter(value), None)
    return key if len(value) == 1 and key in _EXACT else None


def _checked(tagged: dict[str, Any], name: str) -> dict[str, Any]:
    try:
        decoded = decode(tagged)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        raise InputError(f"{name} holds {brief(tagged)}, which is no {_tag(tagged)}.") from None
    return encode(decoded, name)


def _array(parts: dict[str, Any]) -> Any:
    dtype = np.dtype(parts["dtype"])
    if dtype.kind not in _ARRAY_KINDS or dtype.itemsize > MAX_ARRAY_SIZE:
        raise ValueError(dtype)
    return np.array(parts["values"], dtype).reshape(parts["shape"])


_EXACT: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": tuple,
    "$dict": dict,
    "$path": Path,
    "$array": _array,
}
_PLAIN: dict[str, Callable[[Any], Any]] = {
    "$float": float,
    "$tuple": list,
    "$dict": lambda pairs: {str(key): item for key, item in pairs},
    "$path": str,
    "$array": lambda parts: _array(parts).tolist(),
}

"""A user's data as two arrays, each of the type in which it came."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kinlore.base.errors import InputError, brief
from kinlore.base.sizes import GB, size
from kinlore.base.tensors import Array

MOST_BYTES = 4 * GB
_VALUES_AT_ONCE = 2**20
# PyTorch computes with none of these.
_NEAREST_TYPE = {"uint16": "int32", "uint32": "int64", "uint64": "int64", "float128": "float64"}

Pair = tuple[Array, Array]


def as_pair(data: Any, what: str) -> Pair:
    """Return the inputs and the targets."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError(
            f"{what} must be a Dataset or a pair (inputs, targets), not {brief(type(data))}."
        )
    inputs, targets = (
        _as_array(part, f"The {name} of {what}")
        for part, name in zip(data, ("inputs", "targets"), strict=True)
    )
    if len(inputs) != len(targets):
        raise InputError(f"{what} has {len(inputs):,} inputs, but {len(targets):,} targets.")
    check_size(inputs.nbytes + targets.nbytes, what)
    return inputs, targets


def as_wide_as(training: Pair, held: Pair) -> Pair:
    """Both reach a model in the type that suits `training`, so that type must hold both."""
    inputs, targets = (
        own if own.dtype.kind == "f" else own.astype(np.result_type(own, other), copy=False)
        for own, other in zip(training, held, strict=True)
    )
    return inputs, targets


def check_size(total: int, what: str) -> None:
    if total > MOST_BYTES:
        raise InputError(f"{what} is over the limit of {size(MOST_BYTES)}.")


def as_numpy(value: Any) -> Array:
    if isinstance(value, Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    array = np.asarray(value)
    return np.array(array.tolist()) if array.dtype == object else array


def _as_array(values: Any, what: str) -> Array:
    if hasattr(values, "columns") and hasattr(values, "items") and values.size:
        values = _join_columns(values, what)
    try:
        array = as_numpy(values)
    except (ValueError, TypeError):
        raise InputError(f"{what} do not all have one shape.") from None
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise InputError(f"{what} must be an array of numbers, not {brief(array.dtype)}.")
    if not array.size:
        raise InputError(f"{what} are empty.")
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        row = np.isfinite(array).reshape(len(array), -1).all(axis=1).argmin()
        raise InputError(f"{what} hold NaN or infinity, first in row {int(row):,}.")
    return np.array(array, _NEAREST_TYPE.get(array.dtype.name, array.dtype.name), order="C")


def _join_columns(table: Any, what: str) -> Array:
    """NumPy alone makes objects of a DataFrame whose columns differ in type."""
    columns = [(name, column.isna().any(), as_numpy(column)) for name, column in table.items()]
    if gaps := [name for name, has_gap, _ in columns if has_gap]:
        raise InputError(f"{what} hold NaN or missing values, in the columns {brief(gaps)}.")
    if others := [name for name, _, array in columns if array.dtype.kind not in "fiub"]:
        raise InputError(f"{what} must be numbers, and the columns {brief(others)} are not.")
    return np.column_stack([array for _, _, array in columns])


def lost_in_float32(array: Array) -> str | None:
    """Describe a column, such as of timestamps, whose differences float32 would round away."""
    if array.dtype.name not in ("float64", "int64", "int32"):
        return None
    columns = array.reshape(len(array), -1)
    low, high = columns.min(axis=0).astype(float), columns.max(axis=0).astype(float)
    largest, limits = np.maximum(-low, high), np.finfo(np.float32)
    varies = high - low > 1e-13 * largest  # By more than float64's own rounding.
    blurred = varies & (high - low < 100 * float(limits.eps) * largest)
    # Beside sound columns, a small one that hardly varies is as good as a constant.
    lost = blurred & ((largest > 100) | (blurred == varies).all()) | (largest > float(limits.max))
    if not lost.any():
        return None
    first = int(lost.argmax())
    return f"column {first} runs from {low[first]:.15g} to {high[first]:.15g}"


def rounded_hash(arrays: Mapping[str, Array]) -> str:
    """Return the hash that `pack` would give the arrays as float32 and int64, without making them.

    It names a study, so that the name does not depend on the types.
    """
    header: dict[str, Any] = {"__metadata__": {"kinlore": "{}"}}
    ordered, end = sorted(arrays.items(), key=lambda item: (item[1].dtype.kind == "f", item[0])), 0
    for name, array in ordered:
        code, width = ("F32", 4) if array.dtype.kind == "f" else ("I64", 8)
        start, end = end, end + width * array.size
        header[name] = {"dtype": code, "shape": array.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    digest = hashlib.sha256(len(text).to_bytes(8, "little") + text)
    with np.errstate(over="ignore"):
        for _, array in ordered:
            for part in np.array_split(array.ravel(), 1 + array.size // _VALUES_AT_ONCE):
                digest.update(part.astype("<f4" if array.dtype.kind == "f" else "<i8").tobytes())
    return digest.hexdigest()

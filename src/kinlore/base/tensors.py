"""Named arrays and a JSON header in one safetensors file: the only binary format stored."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

Array = NDArray[Any]
# The parts of an agent's checkpoint that learning changes, and whose shapes never do.
LEARNED_SECTIONS = ("network/", "optimiser/")
_HEADER_KEY = "kinlore"


def pack(arrays: Mapping[str, Array], header: Mapping[str, Any]) -> bytes:
    # One key with sorted contents: safetensors writes several keys in a random order, and
    # equal contents must give equal bytes.
    metadata = {_HEADER_KEY: json.dumps(dict(sorted(header.items())))}
    contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, metadata)


def unpack(data: bytes) -> tuple[dict[str, Array], dict[str, Any]]:
    """Raise ValueError for anything that `pack` did not write."""
    try:
        arrays = safetensors.numpy.load(data)
        length = int.from_bytes(data[:8], "little")
        header = json.loads(json.loads(data[8 : 8 + length])["__metadata__"][_HEADER_KEY])
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError("it is damaged, or not a safetensors file written by kinlore") from error
    if not isinstance(header, dict):
        raise ValueError("its header is damaged")
    return arrays, header


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def section(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Undo `prefixed`, leaving out the other sections."""
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def check_columns(arrays: Mapping[str, Array], rows: int, **dtypes: type[np.generic]) -> None:
    """Raise ValueError unless each named array is `rows` finite values of its type."""
    for name, dtype in dtypes.items():
        array = arrays[name]
        if array.shape != (rows,) or array.dtype != dtype or not np.isfinite(array).all():
            raise ValueError(f"its {name} are malformed")


def padded(indices: Sequence[Array]) -> Array:
    """Stack each agent's indices. The shorter repeat their last; an empty one gets zeros."""
    stacked = np.empty((len(indices), max(map(len, indices))), np.int64)
    for row, own in zip(stacked, indices, strict=True):
        row[: len(own)], row[len(own) :] = own, own[-1] if len(own) else 0
    return stacked

"""A user's data as two arrays, and batches of them that are ready before they are needed."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from kinlore.base.errors import InputError, brief
from kinlore.base.sizes import GB, size
from kinlore.base.tensors import Array

MOST_BYTES = 4 * GB
_BATCHES_AHEAD, _BYTES_AT_ONCE = 4, 2**20

Pair = tuple[Array, Array]


def as_pair(data: Any, what: str) -> Pair:
    """Return the inputs and the targets. Floats become float32, and whole numbers int64."""
    if isinstance(data, Dataset):
        data = _read_dataset(data, what)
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
    _check_size(inputs.nbytes + targets.nbytes, what)
    return inputs, targets


def _check_size(total: int, what: str) -> None:
    if total > MOST_BYTES:
        raise InputError(f"{what} is over the limit of {size(MOST_BYTES)}.")


def _read_dataset(dataset: Any, what: str) -> list[list[Array]]:
    if not isinstance(dataset, IterableDataset) and not hasattr(dataset, "__len__"):
        raise InputError(f"{what} is a Dataset without a length.")
    items = (
        dataset
        if isinstance(dataset, IterableDataset)
        else map(dataset.__getitem__, range(len(dataset)))
    )
    columns: list[list[Array]] = [[], []]
    total = 0
    for item in items:
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"Each item of {what} must be a pair (input, target).")
        for column, value in zip(columns, item, strict=True):
            column.append(np.array(_without_torch(value)))
            total += column[-1].nbytes
        _check_size(total, what)
    return columns


def _without_torch(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (value.float() if value.is_floating_point() else value).detach().cpu().numpy()


def _as_array(values: Any, what: str) -> Array:
    try:
        array = np.asarray(_without_torch(values))
    except (ValueError, TypeError):
        raise InputError(f"{what} do not all have one shape.") from None
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise InputError(f"{what} must be an array of numbers, not {brief(array.dtype)}.")
    if not array.size:
        raise InputError(f"{what} are empty.")
    with np.errstate(over="ignore"):
        array = np.array(array, np.float32 if array.dtype.kind == "f" else np.int64, order="C")
    if not (finite := np.isfinite(array).reshape(len(array), -1).all(axis=1)).all():
        raise InputError(f"{what} hold NaN or infinity, first in row {int(finite.argmin()):,}.")
    return array


def batches(
    pair: tuple[Tensor, Tensor], order: Tensor, batch_size: int
) -> Iterator[tuple[Tensor, ...]]:
    """Rows are gathered a megabyte at a time, since a hand-over costs more than a small batch."""
    row_bytes = sum(part[0].nbytes for part in pair)
    rows = batch_size * max(1, _BYTES_AT_ONCE // (batch_size * row_bytes))
    for pieces in _ahead([part[chosen] for part in pair] for chosen in order.split(rows)):
        yield from zip(*(piece.split(batch_size) for piece in pieces), strict=True)


def _ahead(items: Iterable[list[Tensor]]) -> Iterator[list[Tensor]]:
    ready: queue.Queue[list[Tensor] | Exception | None] = queue.Queue(_BATCHES_AHEAD)
    abandoned = threading.Event()

    def load() -> None:
        try:
            for item in items:
                ready.put(item)
                if abandoned.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    threading.Thread(target=load, daemon=True).start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()


def as_tensors(pair: Pair) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(pair[0]), torch.from_numpy(pair[1])

"""Batches of the stored data, ready before they are needed, or of a Dataset that is read anew."""

import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from kinlore.learn.supervised.data import Pair
from kinlore.learn.supervised.datasets import stacked

_BATCHES_AHEAD, _BYTES_AT_ONCE = 4, 2**20

Batch = tuple[Tensor, ...]  # Inputs and targets.


def as_tensors(pair: Pair) -> Batch:
    return tuple(map(torch.from_numpy, pair))


def stored_batches(pair: Pair, order: Tensor, batch_size: int) -> Iterator[Batch]:
    """Rows are gathered a megabyte at a time, since a hand-over costs more than a small batch."""
    parts = as_tensors(pair)
    row_bytes = sum(part[0].nbytes for part in parts)
    rows = batch_size * max(1, _BYTES_AT_ONCE // (batch_size * row_bytes))

    def gather(chosen: Tensor) -> list[tuple[Tensor, ...]]:
        return [part[chosen].split(batch_size) for part in parts]

    with ThreadPoolExecutor(1) as loader:
        loads = (loader.submit(gather, chosen) for chosen in order.split(rows))
        ahead = deque(itertools.islice(loads, _BATCHES_AHEAD))
        while ahead:
            ahead.extend(itertools.islice(loads, 1))
            yield from zip(*ahead.popleft().result(), strict=True)


def drawn_batches(dataset: Any, order: Tensor, batch_size: int) -> Iterator[Batch]:
    """No thread reads ahead, since the Dataset draws from the same stream as dropout does."""
    is_stream = isinstance(dataset, IterableDataset)
    items = dataset if is_stream else map(dataset.__getitem__, order.tolist())
    return map(as_tensors, stacked(items, batch_size, "train_data"))


def without_lone_row(batches: Iterator[Batch]) -> Iterator[Batch]:
    """A last batch of one row joins the batch before it."""
    held = next(batches, None)
    if held is None:
        return
    for batch in batches:
        if len(batch[0]) == 1 < len(held[0]):
            held = tuple(map(torch.cat, zip(held, batch, strict=True)))
        else:
            yield held
            held = batch
    yield held

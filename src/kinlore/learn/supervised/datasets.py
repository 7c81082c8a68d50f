"""Read a user's Dataset, and tell whether it gives other items each time."""

import contextlib
import copy
import itertools
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, TensorDataset

from kinlore.base.errors import InputError
from kinlore.learn.supervised.data import Pair, as_numpy, as_pair, check_size

_MOST_STREAMED_ITEMS = 10_000_000
_ITEMS_AT_ONCE, _ITEMS_READ_AGAIN = 1024, 256


def read_data(data: Any, what: str) -> tuple[Pair, bool]:
    """Return one pass over the data, and whether another pass may differ."""
    if type(data) is TensorDataset and len(data.tensors) == 2:
        data = data.tensors
    if not isinstance(data, Dataset):
        return as_pair(data, what), False
    if not isinstance(data, IterableDataset) and not hasattr(data, "__len__"):
        raise InputError(f"{what} is a Dataset without a length.")
    with own_random_streams(0):  # The same script must give the same pass, to resume.
        before = _stream_states()
        pair = as_pair(_read(data, what), what)
        return pair, _is_random(data, pair, has_drawn=_stream_states() != before)


def as_it_is_now(data: Any) -> Any:
    """Return a shallow copy of a Dataset, since reading one may open files that cannot travel."""
    if isinstance(data, list) and data and isinstance(data[0], Dataset):
        return list(map(as_it_is_now, data))
    if not isinstance(data, Dataset):
        return data
    with contextlib.suppress(Exception):  # If it must travel, packing it will name the cause.
        data = copy.copy(data)
        vars(data).update({name: as_it_is_now(value) for name, value in vars(data).items()})
    return data


def stacked(items: Iterable[Any], count: int, what: str) -> Iterator[Pair]:
    """Return the items, `count` at a time."""
    copies = (_copy_item(item, what) for item in items)
    while group := list(itertools.islice(copies, count)):
        yield _join(np.stack, group, what)


@contextlib.contextmanager
def own_random_streams(seed: int) -> Iterator[None]:
    """Seed the global streams of PyTorch, NumPy and Python, and put them back afterwards."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            seed_other_streams(seed)
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


def seed_other_streams(seed: int, epoch: int = 0) -> None:
    np.random.seed([seed, epoch])
    random.seed(f"{seed} {epoch}")


def _stream_states() -> tuple[Any, ...]:
    _, key, *rest = np.random.get_state()
    return torch.get_rng_state().tolist(), list(key), rest, random.getstate()


def _copy_item(item: Any, what: str) -> Pair:
    """It is copied, since a Dataset may fill one buffer again and again."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"Each item of {what} must be a pair (input, target).")
    try:
        return as_numpy(item[0]).copy(), as_numpy(item[1]).copy()
    except (ValueError, TypeError):
        raise InputError(f"Each input and each target of {what} must be one array.") from None


def _join(join: Any, pairs: list[Pair], what: str) -> Pair:
    try:
        return join([pair[0] for pair in pairs]), join([pair[1] for pair in pairs])
    except (ValueError, TypeError):
        raise InputError(f"The items of {what} do not all have one shape.") from None


def _read(dataset: Any, what: str) -> Any:
    def limited() -> Iterator[Pair]:
        total, is_stream = 0, isinstance(dataset, IterableDataset)
        items = dataset if is_stream else map(dataset.__getitem__, range(len(dataset)))
        for count, item in enumerate(items):
            pair = _copy_item(item, what)
            check_size(total := total + pair[0].nbytes + pair[1].nbytes, what)
            if count == _MOST_STREAMED_ITEMS and not hasattr(dataset, "__len__"):
                raise InputError(f"{what} has no length, and did not end after {count:,} items.")
            yield pair

    groups = list(stacked(limited(), _ITEMS_AT_ONCE, what))
    return _join(np.concatenate, groups, what) if groups else ([], [])


def _is_random(dataset: Any, pair: Pair, has_drawn: bool) -> bool:
    """Items are read again too, since a Dataset may have a generator of its own."""
    count = len(pair[0])
    again: Iterable[tuple[int, Any]]
    if isinstance(dataset, IterableDataset):
        again = list(zip(range(min(count, _ITEMS_READ_AGAIN)), dataset, strict=False))
        if not again:  # It can be read only once.
            return False
    else:
        rows = np.linspace(0, count - 1, _ITEMS_READ_AGAIN).round().astype(int).tolist()
        again = ((row, dataset[row]) for row in rows)
    return has_drawn or not all(
        np.array_equal(as_numpy(value), part[row])
        for row, item in again
        for value, part in zip(item, pair, strict=True)
    )

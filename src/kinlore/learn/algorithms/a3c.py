"""A3C's shared state: weights, one optimiser and the normalisers, in a mapped file."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout

from kinlore.base.tensors import Array
from kinlore.learn.algorithms.adam import AdamState
from kinlore.learn.algorithms.ppo import PPO
from kinlore.learn.algorithms.trainer import Trainer
from kinlore.learn.transfer import download

_ALIGNMENT = 64
_LOCK_POLL_SECONDS, _LOCK_PATIENCE_SECONDS = 1e-4, 0.1


class SharedState:
    """Joins a trainer to the file, so that its gradients go there and not to its own weights.

    The leader makes the file, and alone writes the normalisers. With `lock`, a copy or an update
    is whole; the system frees the lock of a process that dies. Without it, they interleave.
    """

    def __init__(
        self, path: Path, trainer: Trainer, *, leads: bool, lock: bool,
        while_waiting: Callable[[], None],
    ) -> None:  # fmt: skip
        assert isinstance(trainer, PPO)
        self._trainer, self._leads, self._while_waiting = trainer, leads, while_waiting
        self._optimiser = optimiser = trainer.optimiser
        self._lock = FileLock(path.with_suffix(".lock")) if lock else None
        network, (*moments, steps) = trainer.network, optimiser.state
        kept = network.state_dict().keys()
        statistics = [buffer for name, buffer in network.named_buffers() if name in kept]
        self._own = [*map(download, moments), steps, *map(download, statistics)]
        self._shared = _map(path, self._own, create=leads)
        weights, mean, square = map(torch.from_numpy, self._shared[:3])
        self.adam = AdamState(weights, mean, square, self._shared[3])
        self._copied_at = 0
        optimiser.apply = self._apply
        if leads:
            _copy(self._own, self._shared)

    def learn_once(self, steps: int) -> None:
        with self._locked():
            self._copied_at = int(self.adam.steps[0, 0])
            _copy(self._shared[:1], self._own[:1])
            if self._leads:
                _copy(self._own[4:], self._shared[4:])
            else:
                _copy(self._shared[4:], self._own[4:])
        self._trainer.learn_once(steps)

    def copy_to_trainer(self) -> None:
        """Give the trainer the shared weights and optimiser, so that it can save them."""
        with self._locked():
            _copy(self._shared[:4], self._own[:4])
        self._optimiser.check()

    def close(self) -> None:
        """Drop the mapping, as Windows cannot delete a mapped file."""
        del self._shared, self.adam

    def _apply(self, gradient: torch.Tensor, lr: Array) -> None:
        self._optimiser.check()  # One process's NaN must not reach the others.
        with self._locked():
            staleness = max(0, int(self.adam.steps[0, 0]) - self._copied_at)
            self.adam.apply(gradient, lr)
        for stats in self._trainer.stats:
            stats.count({"a3c/staleness": staleness})

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        while self._lock and not self._lock.is_locked:
            try:
                self._lock.acquire(_LOCK_PATIENCE_SECONDS, _LOCK_POLL_SECONDS)
            except Timeout:
                self._while_waiting()
        try:
            yield
        finally:
            if self._lock:
                self._lock.release()


def _map(path: Path, like: list[Array], *, create: bool) -> list[Array]:
    sizes = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in like]
    if create:
        # Written out, since a full disk would kill the process that first touched a sparse page.
        path.unlink(missing_ok=True)
        path.write_bytes(bytes(sum(sizes)))
    pieces = np.split(np.asarray(np.memmap(path, np.uint8, "r+")), np.cumsum(sizes)[:-1])
    pairs = zip(pieces, like, strict=True)
    return [piece[: array.nbytes].view(array.dtype).reshape(array.shape) for piece, array in pairs]


def _copy(sources: list[Array], targets: list[Array]) -> None:
    for source, target in zip(sources, targets, strict=True):
        np.copyto(target, source)

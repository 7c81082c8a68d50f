"""A3C's shared state: weights, one optimiser and the normalisers, in a mapped file."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from kinlore.base.tensors import Array
from kinlore.learn.algorithms.trainer import Trainer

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
        self._trainer, self._leads, self._while_waiting = trainer, leads, while_waiting
        self._lock = FileLock(path.with_suffix(".lock")) if lock else None
        learner: Any = trainer  # Either kind of PPO.
        self._optimiser, self._optimiser.shared = learner.optimiser, self._lend
        self._own = [*self._optimiser.memory(), *learner.network.statistics().values()]
        self._shared = _map(path, self._own, create=leads)
        self.adam, self._copied_at = self._shared[:4], 0  # Weights, two moments, and step counts.
        if leads:
            _copy(self._own, self._shared)

    def learn_once(self, steps: int) -> None:
        with self._locked():
            self._copied_at = int(self.adam[3][0, 0])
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

    @contextlib.contextmanager
    def _lend(self) -> Iterator[list[Array]]:
        with self._locked():
            staleness = max(0, int(self.adam[3][0, 0]) - self._copied_at)
            yield self.adam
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

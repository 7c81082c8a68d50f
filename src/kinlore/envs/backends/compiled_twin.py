"""A twin's batch that is stepped by machine code, in place of array operations."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.native.records import Packed
from kinlore.base.tensors import Array
from kinlore.envs.backends.moves import Controls, Moves
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import Outcome


def blank_moves(size: int) -> Moves:
    terminated, truncated = np.zeros((2, size), np.uint8)
    return Moves(np.arange(size), np.zeros(size, np.int64), np.zeros(size), terminated, truncated)


def checked(result: int) -> int:
    if result < 0:
        raise WorkError("The twin was given an impossible state or action.", "corrupt_file")
    return result


class CompiledTwinBatch(TwinBatch):
    def _use(self, kernel: Any, job: tuple[Any, ...], moves: Moves) -> None:
        """`job` holds `moves`, and points to this batch's own arrays."""
        self._kernel, self._job, self.moves = kernel, Packed(job), moves
        self._counts = np.zeros(2, np.int64)
        self._controls: tuple[Array, Packed] | None = None

    def _step(self, rows: Array, actions: Array) -> Outcome:
        moves, count = self.moves, len(rows)
        # Indexing checks the bounds, which the kernel does not.
        moves.rows[:count], moves.actions[:count] = self.rows[rows], actions[:, 0]
        checked(self._kernel(self._job.address, count, True))
        self.recipe.pulse()
        terminated, truncated = moves.terminated[:count] > 0, moves.truncated[:count] > 0
        return Outcome(moves.rewards[:count].copy(), terminated, truncated)

    def hand_over(self, rows: Array, most_steps: int, drive: Callable[[Packed], int]) -> int:
        """Let `drive` step these rows through the `Controls`, and return what it returns."""
        self._reserve(int(self.lengths.max()) + most_steps)
        if self._controls is None or self._controls[0] is not self._history:
            controls = Controls(
                ctypes.cast(self._kernel, ctypes.c_void_p).value or 0, self._job.address,
                self.moves, self.lengths, self.returns, self._history, self._history.shape[1],
                self.recipe.settings.max_episode_steps, self._counts,
            )  # fmt: skip
            self._controls = self._history, Packed(controls)
        self.moves.rows[: len(rows)], self._counts[:] = self.rows[self._index(rows)], 0
        result = checked(drive(self._controls[1]))
        steps, cut = self._counts.tolist()
        self.steps_taken += steps
        self.episodes_cut += cut
        self.recipe.pulse()
        return result

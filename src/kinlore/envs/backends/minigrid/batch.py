"""The batched interface over the MiniGrid twin, which shows scouts its true state."""

import numpy as np

from kinlore.base.tensors import Array
from kinlore.envs.backends.minigrid import squares
from kinlore.envs.backends.minigrid.twin import FIRST, POSITION, MiniGridTwin
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import hash_rows

_IS_LOCKED = squares.IS_DOOR & (squares.STATE == squares.LOCKED)


class MiniGridBatch(TwinBatch):
    exact_state = True
    twin: MiniGridTwin

    def measures(self, row: int) -> dict[str, float]:
        return super().measures(row) | {"success": float(self.returns[row] > 0)}

    def measures_of(self, returns: Array, lengths: Array) -> dict[str, Array]:
        return super().measures_of(returns, lengths) | {"success": returns > 0}

    def hide_state(self) -> None:
        """From now on give only what the real package would: no snapshots, and no true state."""
        self.exact_state, self.snapshot_format = False, ""

    def _snapshot(self, row: int) -> bytes | None:
        return super()._snapshot(row) if self.exact_state else None

    def state_keys(self, rows: Array) -> Array:
        return hash_rows([self.state[0][rows]]) if self.exact_state else super().state_keys(rows)

    def stages(self, rows: Array) -> Array:
        """No door is ever locked again."""
        return -_IS_LOCKED.take(self.state[0][rows, :POSITION].astype(np.uint8)).sum(axis=1)

    def stage_of(self, snapshot: bytes) -> int:
        looks = np.frombuffer(snapshot, np.int32, self.twin.width + POSITION).astype(np.uint8)
        return -int(np.count_nonzero(_IS_LOCKED.take(looks)))

    def landmarks(self, rows: Array, *, fine: bool) -> list[Array] | None:
        """Where the agent is, what it holds and faces, and which doors still bar its way.

        Where things were dropped is left out: a scout would try every arrangement of them.
        """
        if not self.exact_state:
            return None
        grid, headings = self.state[0][rows], self.twin.headings
        position, direction, held = grid[:, POSITION:FIRST].T
        looks = grid[:, :POSITION].astype(np.uint8)
        faced = looks[np.arange(len(rows)), position + headings[direction]]
        faced *= squares.PORTABLE[faced] | squares.IS_DOOR[faced]
        doors = np.flatnonzero(squares.IS_DOOR[looks[0]])  # A scout's rows share one layout.
        door_states = squares.STATE[looks[:, doors]]
        locked = door_states == squares.LOCKED
        blocked = squares.PORTABLE[looks[:, doors[:, None] + headings]].any(axis=2)
        coarse = [position, held & squares.LOOK, faced, locked, locked & blocked]
        return [*coarse, direction, door_states, blocked] if fine else coarse

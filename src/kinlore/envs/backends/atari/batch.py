"""The batched interface over Atari emulators."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from ale_py import ALEState

from kinlore.base.tensors import Array
from kinlore.envs.backends.atari.console import VERSION, Console
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome

_START = b"start"  # In place of a snapshot, since not every game can go back to one of that.

# Kept from unit to unit, since loading a game costs as much as hundreds of steps.
_spare_consoles: defaultdict[str, list[Console]] = defaultdict(list)


class AtariBatch(BatchEnv):
    snapshot_format = VERSION

    def __init__(self, recipe: EnvRecipe, size: int) -> None:
        super().__init__(recipe, size)
        making = recipe.settings.model_dump_json(include={"env", "env_kwargs"})
        self._spares = _spare_consoles[f"{making} {recipe.raised_limit}"]
        self._consoles: dict[int, Console] = {}
        (self._frames,) = self.observations

    def measures(self, row: int) -> dict[str, float]:
        wanted = "lives" in self.recipe.settings.info_keys
        return super().measures(row) | ({"lives": self._console(row).ale.lives()} if wanted else {})

    def latest(self, row: int) -> tuple[Array, dict[str, Any]]:
        ale = self._console(row).ale
        return self._frames[row].copy(), {"lives": ale.lives(), "ram": ale.getRAM()}

    def close(self) -> None:
        self._spares += self._consoles.values()
        self._consoles = {}

    def _reset(self, rows: Array) -> None:
        for row in rows.tolist():
            self._frames[row] = self._console(row).reset()

    def _step(self, rows: Array, actions: Array) -> Outcome:
        rewards, (terminated, truncated) = np.zeros(len(rows)), np.zeros((2, len(rows)), bool)
        for index, (row, action) in enumerate(zip(rows, actions[:, 0], strict=True)):
            console, frames = self._consoles[row], self._frames[row]
            lives = console.ale.lives()
            frames[:-1] = frames[1:]
            frames[-1], rewards[index], terminated[index], truncated[index] = console.step(action)
            self.setbacks[row] = console.ale.lives() < lives
        self.recipe.pulse()
        return Outcome(rewards, terminated, truncated)

    def _snapshot(self, row: int) -> bytes:
        return self._consoles[row].ale.cloneState().serialize() if self.lengths[row] else _START

    def _restore(self, rows: Array, snapshots: Sequence[bytes]) -> None:
        for row, snapshot in zip(rows.tolist(), snapshots, strict=True):
            if snapshot == _START:
                self._console(row).reset()
            else:
                self._console(row).ale.restoreState(ALEState(snapshot))

    def _console(self, row: int) -> Console:
        if row not in self._consoles:
            spares, settings, limit = self._spares, self.recipe.settings, self.recipe.raised_limit
            self._consoles[row] = spares.pop() if spares else Console(settings, limit)
            self.recipe.pulse()
        return self._consoles[row]

"""A twin is an environment rewritten as operations on arrays of many copies."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.environment import Source
from kinlore.config.settings import EnvSettings
from kinlore.envs.backends.namespace import AnyArray, Namespace
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome
from kinlore.envs.imports import user_code
from kinlore.envs.make import make_env

State = list[AnyArray]  # Each array has a row for each copy.
T = TypeVar("T", bound="Twin")
_CACHED_STARTS = 8192


class Twin(ABC):
    """The rules alone. No method's course depends on a value, so a device is never waited for."""

    snapshot_format: str

    def __init__(self, env: Any, xp: Namespace) -> None:
        self._env, self.real, self._xp = env, env.unwrapped, xp
        # A real reset can cost as much as 500 of the twin's steps.
        self.start: Callable[[int], list[Array]] = functools.lru_cache(_CACHED_STARTS)(self._start)

    def on(self, xp: Namespace) -> Self:
        return type(self)(self._env, xp)

    def _start(self, seed: int) -> list[Array]:
        with user_code(f"The environment's reset(seed={seed})"):
            self.real.reset(seed=seed)
        return self.read_state()

    @abstractmethod
    def read_state(self) -> list[Array]:
        """Return the state of the real environment, just reset, as one copy's rows."""

    @abstractmethod
    def step(self, state: State, rows: AnyArray, actions: AnyArray, lengths: AnyArray) -> Outcome:
        """Change `state` in place. `lengths` counts each row's steps, this one included."""

    @abstractmethod
    def observe(self, state: State, rows: AnyArray) -> list[AnyArray]: ...


def twin_for(kind: Callable[[Any], T], recipe: EnvRecipe) -> T:
    """Return the slot's twin, which keeps its starts from unit to unit."""
    making = recipe.settings.model_dump_json(include={"env", "env_kwargs"})
    return cast(T, _twin(kind, making, recipe.source.model_dump_json(), recipe.raised_limit))


@functools.lru_cache(maxsize=2)
def _twin(
    kind: Callable[[Any], Twin], settings_json: str, source_json: str, limit: int | None
) -> Twin:
    settings = EnvSettings.model_validate_json(settings_json)
    return kind(make_env(settings, Source.model_validate_json(source_json), limit=limit))


class TwinBatch(BatchEnv):
    """The batched interface over a twin in NumPy."""

    def __init__(self, recipe: EnvRecipe, size: int, twin: Twin) -> None:
        super().__init__(recipe, size)
        self.twin, self.snapshot_format = twin, twin.snapshot_format
        self.state = [np.zeros((size, *row.shape), row.dtype) for row in twin.start(0)]

    def observe(self, rows: Array) -> None:
        self.set_observations(rows, self.twin.observe(self.state, rows))

    def measures_of(self, returns: Array, lengths: Array) -> dict[str, Array]:
        """As `measures`, for many episodes at once."""
        return {"return": returns, "length": lengths}

    def close(self) -> None:
        """Leave the real environment open: it serves the slot's next unit."""

    def _reset(self, rows: Array) -> None:
        for row, seed in zip(rows.tolist(), self.seeds[rows].tolist(), strict=True):
            for array, start in zip(self.state, self._start(seed), strict=True):
                array[row] = start
        self.observe(rows)

    def _start(self, seed: int) -> list[Array]:
        self.recipe.pulse()
        return self.twin.start(seed)

    def _step(self, rows: Array, actions: Array) -> Outcome:
        outcome = self.twin.step(self.state, rows, actions[:, 0], self.lengths[rows])
        self.observe(rows)
        self.recipe.pulse()
        return outcome

    def _snapshot(self, row: int) -> bytes | None:
        return b"".join([array[row].tobytes() for array in self.state])

    def _restore(self, rows: Array, snapshots: Sequence[bytes]) -> None:
        left = np.frombuffer(b"".join(snapshots), np.uint8).reshape(len(rows), -1)
        for array in self.state:
            own, left = left[:, : array[0].nbytes], left[:, array[0].nbytes :]
            array[rows] = own.view(array.dtype)
        self.observe(rows)

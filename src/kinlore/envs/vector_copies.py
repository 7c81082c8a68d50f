"""Reset and step chosen copies of a NumPy vector environment.

It cannot seed or hold back one copy by itself. But its state is arrays with an entry for each, so
a copy is reset in an instance of its own, and its entries are then moved across.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from kinlore.base.seeds import stream
from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts
from kinlore.envs.actions import Actions
from kinlore.envs.codec import MASK_KEY, mask_in, read_mask, to_env_action
from kinlore.envs.make import Env
from kinlore.envs.spaces import leaves_of
from kinlore.envs.vector import MakeVector, info_of, last_of, row_of, with_masks

_DEEPEST = 5
_STATELESS = (gymnasium.Space, ModuleType)
_TRIED_COPIES, _TRIED_STEPS = 7, 150


class _Column(NamedTuple):
    """An array that has an entry for each copy."""

    path: tuple[Any, ...]
    axis: int

    def of(self, vector: Any) -> Array:
        """Return a view with the copies first. A step may have replaced the array."""
        return functools.reduce(lambda at, key: _held(at)[key], self.path, vector).swapaxes(
            0, self.axis
        )


def _held(holder: Any) -> Any:
    return holder if isinstance(holder, dict | list | tuple) else vars(holder)


def _contents(holder: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each array and number that it holds, with the way to it."""
    if isinstance(holder, np.ndarray | np.generic | int | float):
        yield path, holder
    elif len(path) < _DEEPEST and not (callable(holder) or isinstance(holder, _STATELESS)):
        with contextlib.suppress(TypeError):
            held = _held(holder)
            for key, value in list(held.items() if isinstance(held, dict) else enumerate(held)):
                yield from _contents(value, (*path, key))


class Copies:
    """A vector environment whose rows can be reset from a seed, and stepped, one by one."""

    def __init__(self, make: MakeVector, size: int) -> None:
        self.many, self._one, self._size = make(size), make(1), size
        self.many.reset(seed=0)
        self._one.reset(seed=0)
        shapes = {path: np.shape(value) for path, value in _contents(self._one)}
        self._columns = [
            _Column(path, axis)
            for path, value in _contents(self.many)
            for axis, sides in enumerate(zip(np.shape(value), shapes.get(path, ()), strict=False))
            if sides == (size, 1)
        ]

    def reset(self, row: int, seed: int) -> tuple[Any, dict[str, Any]]:
        observations, infos = self._one.reset(seed=seed)
        for column in self._columns:
            column.of(self.many)[row] = column.of(self._one)[0]
        return row_of(observations, 0), info_of(with_masks(self._one, infos), 0)

    @contextlib.contextmanager
    def stepped(self, rows: Array, actions: Array) -> Iterator[Any]:
        """Yield what `step` gave. Meanwhile the other rows are stand-ins for the first of these."""
        held = np.setdiff1d(np.arange(self._size), rows) if len(rows) < self._size else rows[:0]
        kept = [(column, column.of(self.many)[held]) for column in self._columns if len(held)]
        for column, _ in kept:
            column.of(self.many)[held] = column.of(self.many)[rows[0]]
        for_all = np.repeat(actions[:1], self._size, 0)
        for_all[rows] = actions
        *outcome, infos = self.many.step(for_all)
        yield (*outcome, with_masks(self.many, infos))
        for column, values in kept:
            column.of(self.many)[held] = values

    def common(self) -> dict[Any, bytes]:
        """Return the state that is no one copy's."""
        own = {column.path for column in self._columns}
        return {p: np.asarray(v).tobytes() for p, v in _contents(self.many) if p not in own}

    def close(self) -> None:
        self.many.close()
        self._one.close()


def plays_alike(env: Env, make: MakeVector, facts: EnvFacts) -> bool:
    """Whether one copy among others, at other points of their episodes, plays as `env` does."""
    # Whatever goes wrong, the copies can be stepped apart, which will name a fault of the user's.
    with contextlib.suppress(Exception), contextlib.closing(Copies(make, _TRIED_COPIES)) as copies:
        before = copies.common()
        alike = all(itertools.starmap(_agree, _beside(env, copies, facts)))
        after = copies.common()
        return alike and all(after[path] == value for path, value in before.items())
    return False


def _agree(own: Any, other: Any) -> bool:
    return np.shape(own) == np.shape(other) and np.allclose(own, other, rtol=1e-5, atol=1e-7)


def _beside(env: Env, copies: Copies, facts: EnvFacts) -> Iterator[tuple[Any, Any]]:
    """Play at random, and yield what the last copy gives beside what `env` gives."""
    actions, rng, last = Actions(facts.action), stream("vector"), _TRIED_COPIES - 1
    now: dict[int, Any] = {}  # Each copy's observation and info.

    def numbers(observation: Any, info: dict[str, Any]) -> list[Any]:
        return [*leaves_of(facts.parts, observation), info.get("is_success", 0)]

    def draw(observation: Any, info: dict[str, Any]) -> Array:
        given = info.get(MASK_KEY, mask_in(facts, observation))
        mask = read_mask(facts.action, actions.choices, given)[None] if facts.masks else None
        return np.asarray(to_env_action(facts.action, actions.random(rng, 1, mask)[0]))

    for step in range(_TRIED_STEPS):
        for row in (row for row in range(_TRIED_COPIES) if row not in now):
            now[row] = copies.reset(row, seed := int(rng.integers(2**31)))
            if row == last:
                yield from zip(numbers(*env.reset(seed=seed)), numbers(*now[row]), strict=True)
        rows = np.flatnonzero(rng.random(_TRIED_COPIES) < (0.5 if step % 4 == 1 else 1))
        if not len(rows):
            continue
        chosen = np.stack([draw(*now[row]) for row in rows.tolist()])
        with copies.stepped(rows, chosen) as (observations, rewards, ends, cuts, infos):
            for row in rows.tolist():
                if ended := ends[row] or cuts[row]:
                    seen = last_of(copies.many, observations, infos, row, cut=not ends[row])
                    del now[row]
                else:
                    seen = now[row] = row_of(observations, row), info_of(infos, row)
                if row == last:
                    observation, reward, terminated, truncated, info = env.step(chosen[-1][()])
                    yield (
                        [reward, terminated, terminated or truncated],
                        [rewards[row], ends[row], ended],
                    )
                    yield from zip(numbers(observation, info), numbers(*seen), strict=True)

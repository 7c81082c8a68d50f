"""One copy of a user's vector environment, as a plain environment.

Every episode starts from a seed of its own, so a reset that the vector environment does by itself
is never played on from. That makes every autoreset mode the same.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

from kinlore.base.errors import InputError
from kinlore.envs.codec import MASK_KEY

Env = gymnasium.Env[Any, Any]
Vector = VectorEnv[Any, Any, Any]
MakeVector = Callable[[int], Vector]  # From a number of copies.


def takes_num_envs(creator: Any) -> bool:
    with suppress(ValueError, TypeError):
        return "num_envs" in inspect.signature(creator).parameters
    return False


def as_plain(vector: Vector, make: MakeVector | None) -> Env:
    """`make` makes more of its kind, if it can have any number of copies."""
    vector = _in_this_process(vector)
    if type(vector) is SyncVectorEnv:
        return vector.envs[0] if vector.num_envs == 1 else _OneOf(vector.envs)
    for name in ("num_envs", "single_observation_space", "single_action_space"):
        if not hasattr(vector, name):
            raise InputError(f"The vector environment has no {name}. Set it in __init__.")
    return OneCopy(vector, make if vector.num_envs == 1 else None)


def _in_this_process(vector: Vector) -> Vector:
    """A slot has dozens of copies, and must not keep a process for each."""
    if isinstance(vector, VectorWrapper):
        vector.env = _in_this_process(vector.env)
    elif type(vector) is AsyncVectorEnv:
        vector.close()
        return SyncVectorEnv(vector.env_fns, autoreset_mode=vector.autoreset_mode)
    return vector


class _OneOf(gymnasium.Wrapper[Any, Any, Any, Any]):
    """They may differ from one another, so the seed says which of them plays."""

    def __init__(self, envs: list[Env]) -> None:
        super().__init__(envs[0])
        self._envs = envs

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self.env = self._envs[seed % len(self._envs)]
        return self.env.reset(seed=seed, options=options)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class OneCopy(gymnasium.Env[Any, Any]):
    """If there are several copies, the seed picks one, and the others are given its actions."""

    def __init__(self, vector: Vector, make: MakeVector | None) -> None:
        self.vector, self.make_vector, self._row = vector, make, 0
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.metadata = {k: v for k, v in vector.metadata.items() if k != "autoreset_mode"}
        self.render_mode = vector.render_mode
        self.version_of = type(vector.unwrapped).__module__.partition(".")[0]

    def __getattr__(self, name: str) -> Any:
        """For such as `compute_reward`. Masks are batched, so they come in `info` instead."""
        if name.startswith("_") or name in ("vector", "action_masks"):
            raise AttributeError(name)
        return getattr(self.vector.unwrapped, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None:
            self._row = seed % self.vector.num_envs
        observations, infos = self.vector.reset(seed=seed, options=options)
        self._np_random = self.vector.unwrapped._np_random
        return row_of(observations, self._row), info_of(with_masks(self.vector, infos), self._row)

    def step(self, action: Any) -> Any:
        vector, row = self.vector, self._row
        actions = np.repeat(np.asarray(action, self.action_space.dtype)[None], vector.num_envs, 0)
        observations, rewards, terminations, truncations, infos = vector.step(actions)
        terminated, truncated = bool(terminations[row]), bool(truncations[row])
        if terminated or truncated:
            observation, info = last_of(vector, observations, infos, row, cut=not terminated)
            return observation, rewards[row], terminated, truncated, info
        others = np.logical_or(terminations, truncations) if vector.num_envs > 1 else np.False_
        if others.any() and _mode(vector) is AutoresetMode.DISABLED:
            vector.reset(options={"reset_mask": others})
        info = info_of(with_masks(vector, infos), row)
        return row_of(observations, row), rewards[row], False, False, info

    def render(self) -> Any:
        frames = self.vector.render()
        return None if frames is None else frames[self._row]

    def close(self) -> None:
        self.vector.close()


def _mode(vector: Vector) -> AutoresetMode:
    return AutoresetMode(vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def with_masks(vector: Vector, infos: dict[str, Any]) -> dict[str, Any]:
    masks = getattr(vector.unwrapped, "action_masks", None)
    return infos if masks is None else {**infos, MASK_KEY: masks()}


def last_of(
    vector: Vector, observations: Any, infos: dict[str, Any], row: int, *, cut: bool
) -> tuple[Any, dict[str, Any]]:
    """Return the observation and info that ended a row's episode, which a time limit may `cut`."""
    finals = infos.get("final_obs", infos.get("final_observation"))
    if finals is None and cut and _mode(vector) is AutoresetMode.SAME_STEP:
        raise InputError(
            "The vector environment resets in the same step, but gives no info['final_obs'], so "
            "the state that a time limit interrupted is lost. Put the last observations there."
        )
    final_infos = infos.get("final_info", infos)
    info = info_of(final_infos, row) if isinstance(final_infos, Mapping) else final_infos[row]
    return row_of(observations if finals is None else finals, row), info


def row_of(batch: Any, row: int) -> Any:
    """It is a copy, since a vector environment may write over what it gave."""
    if isinstance(batch, Mapping):
        return {key: row_of(value, row) for key, value in batch.items()}
    if isinstance(batch, tuple) and not isinstance(batch[0], str):
        return tuple(row_of(value, row) for value in batch)
    value = batch[row]
    return value.copy() if isinstance(value, np.ndarray) else value


def info_of(infos: Mapping[str, Any], row: int) -> dict[str, Any]:
    """Under `_key`, Gymnasium flags the copies that have a `key`."""
    info = {}
    for key, value in infos.items():
        if (key[:1] == "_" and key[1:] in infos) or (
            f"_{key}" in infos and not infos[f"_{key}"][row]
        ):
            continue
        if isinstance(value, Mapping):
            info[key] = info_of(value, row)
        else:
            is_batch = isinstance(value, list) or getattr(value, "ndim", 0) > 0
            info[key] = row_of(value, row) if is_batch and len(value) > row else value
    return info

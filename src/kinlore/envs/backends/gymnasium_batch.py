"""The batched interface over any Gymnasium environment."""

import contextlib
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kinlore.base.errors import WorkError, brief
from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts
from kinlore.envs.backends.base import Backend
from kinlore.envs.backends.minigrid.success import was_solved, watch_for_success
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome
from kinlore.envs.codec import MASK_KEY, check_values, mask_in, read_mask, store, to_env_actions
from kinlore.envs.imports import user_failure
from kinlore.envs.make import Env, make_env

# Copies that a slot keeps from unit to unit, since making one can cost more than using it.
_spare_copies: defaultdict[str, list[Env]] = defaultdict(list)


def close_spare_copies() -> None:
    while _spare_copies:
        _close_all(_spare_copies.popitem()[1])


def _close_all(envs: Iterable[Env]) -> None:
    for env in envs:
        with contextlib.suppress(Exception):  # It must not hide an error that led here.
            env.close()


def current_mask(env: Env, info: dict[str, Any], facts: EnvFacts) -> Any:
    """Return the mask, unless it is in the observation."""
    if facts.masks == "method":
        return env.get_wrapper_attr("action_masks")()
    return info.get(MASK_KEY) if facts.masks == "info" else None


def stream_state(rng: Any) -> str:
    return repr(getattr(rng, "bit_generator", rng).__getstate__())


class GymnasiumBackend(Backend):
    def refine(self, env: Any, facts: EnvFacts) -> EnvFacts:
        return facts

    def serves(self, facts: EnvFacts) -> bool:
        return True

    def open(self, recipe: EnvRecipe, size: int) -> BatchEnv:
        return GymnasiumBatch(recipe, size)


class GymnasiumBatch(BatchEnv):
    def __init__(self, recipe: EnvRecipe, size: int) -> None:
        super().__init__(recipe, size)
        self._parts = recipe.facts.parts
        self._envs: dict[int, Env] = {}  # Made on first use: a copy may be a whole simulator.
        making = recipe.settings.model_dump_json(include={"env", "env_kwargs", "wrappers"})
        making += repr((recipe.source, recipe.raised_limit))
        reusable = recipe.replays and not recipe.facts.new_copies
        self._spares = _spare_copies[making] if reusable else None
        self._latest: list[tuple[Any, Any]] = [(None, {})] * size

    def _reset(self, rows: Array) -> None:
        for row in rows.tolist():
            if self.recipe.facts.new_copies and row in self._envs:
                _close_all([self._envs.pop(row)])
            if row not in self._envs:
                self._envs[row] = self._spares.pop() if self._spares else self._make()
            observation, info = self._call(row, self._envs[row].reset, seed=int(self.seeds[row]))
            self._keep(row, observation, info, ended=False)
        self._check_observations(rows)

    def _make(self) -> Env:
        recipe = self.recipe
        env = make_env(recipe.settings, recipe.source, limit=recipe.raised_limit)
        if recipe.facts.minigrid:
            watch_for_success(env)
        return env

    def _step(self, rows: Array, actions: Array) -> Outcome:
        envs, pulse, outcomes = self._envs, self.recipe.pulse, []
        for row, action in zip(
            rows.tolist(), to_env_actions(self.actions.space, actions), strict=True
        ):
            try:  # Not through `_call`, which would take as long as a simple environment's step.
                result = envs[row].step(action)
            except (Exception, SystemExit) as error:
                raise self._failure(row, error) from error
            pulse()
            try:
                observation, reward, terminated, truncated, info = result
                terminated, truncated = bool(terminated), bool(truncated)
            except (TypeError, ValueError):
                expected = "(observation, reward, terminated, truncated, info)"
                raise self._fault(row, f"step returned {brief(result)}, not {expected}") from None
            try:
                reward = reward if isinstance(reward, float) else float(np.asarray(reward).item())
            except (TypeError, ValueError):
                raise self._fault(row, f"the reward is {brief(reward)}, not a number") from None
            if not math.isfinite(reward):
                raise self._fault(row, f"the reward is {'NaN' if math.isnan(reward) else reward}")
            outcomes.append((reward, terminated, truncated))
            self._keep(row, observation, info, ended=terminated or truncated)
        self._check_observations(rows)
        return Outcome(*map(np.array, zip(*outcomes, strict=True)))

    def measures(self, row: int) -> dict[str, float]:
        measures, info = super().measures(row), self.latest(row)[1]
        if self.recipe.facts.minigrid:
            measures["success"] = float(was_solved(self._envs[row]))
        names = {"is_success": "success"} | {key: key for key in self.recipe.settings.info_keys}
        for key, name in names.items():
            if info.get(key) is not None:
                try:
                    measures[name] = float(np.asarray(info[key]).item())
                except (TypeError, ValueError):
                    measures[name] = math.nan
                if not math.isfinite(measures[name]):
                    raise self._fault(row, f"info['{key}'] is {brief(info[key])}, not a number")
        return measures

    def latest(self, row: int) -> tuple[Any, dict[str, Any]]:
        observation, info = self._latest[row]
        return observation, info or {}

    def instance(self, row: int) -> Env:
        return self._envs[row]

    def random_streams(self) -> list[str]:
        return [stream_state(env.unwrapped.np_random) for env in self._envs.values()]

    def close(self) -> None:
        envs, self._envs = self._envs.values(), {}
        if self._spares is None or sys.exception():
            _close_all(envs)
        else:
            self._spares += envs

    def _call(self, row: int, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            result = method(*args, **kwargs)
        except (Exception, SystemExit) as error:
            raise self._failure(row, error) from error
        self.recipe.pulse()
        return result

    def _keep(self, row: int, observation: Any, info: Any, *, ended: bool) -> None:
        self._latest[row] = observation, info
        try:
            store(self._parts, self.observations, row, observation)
            if self.masks is not None and not ended:
                facts = self.recipe.facts
                if (mask := mask_in(facts, observation)) is None:
                    mask = self._call(row, current_mask, self._envs[row], info, facts)
                self.masks[row] = read_mask(self.actions.space, self.actions.choices, mask)
        except ValueError as error:
            raise self._fault(row, str(error)) from None

    def _check_observations(self, rows: Array) -> None:
        with contextlib.suppress(ValueError):
            check_values(self._parts, [part[self._index(rows)] for part in self.observations])
            return
        for row in rows.tolist():
            try:
                check_values(self._parts, [part[[row]] for part in self.observations])
            except ValueError as error:
                raise self._fault(row, str(error)) from None

    def _place(self, row: int) -> str:
        moment = f"step {self.lengths[row]}" if self.lengths[row] else "the reset"
        return f"At {moment} of {self.recipe.settings.env} with seed {self.seeds[row]}"

    def _failure(self, row: int, error: BaseException) -> Exception:
        return user_failure(f"{self._place(row)}, the environment", error)

    def _fault(self, row: int, problem: str) -> WorkError:
        return WorkError(f"{self._place(row)}, {problem}.", "env_error")

"""What a goal-conditioned environment would have given for other goals."""

import sys
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.config.environment import Part
from kinlore.config.sac import goal_parts
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.imports import user_code
from kinlore.envs.make import make_env

_TRIED = 7  # Unlike a goal's width, so that a sum along the wrong axis shows.


class GoalFunction:
    """`compute_reward` or `compute_terminated`. It gets no `info`, since none is kept."""

    def __init__(self, function: Callable[..., Any], part: Part, examples: list[Array]) -> None:
        self._function, self._part, self._takes_batches = function, part, False
        one_by_one = self(*examples)
        try:
            self._takes_batches = True
            self._takes_batches = np.allclose(self(*examples), one_by_one)
        except Exception:  # Whatever it makes of a batch, it has worked without one.
            self._takes_batches = False

    def __call__(self, achieved: Array, desired: Array) -> Array:
        count = len(achieved)
        goals = [each.reshape(count, *self._part.shape) for each in (achieved, desired)]
        if self._takes_batches:
            results = self._function(*goals, np.full(count, {}))
        else:
            results = [self._function(*pair, {}) for pair in zip(*goals, strict=True)]
        return np.asarray(results, np.float64).reshape(count)


class Goals:
    """It has a copy of the environment to itself, since the others may be in other processes."""

    def __init__(self, recipe: EnvRecipe, achieved: int, desired: int) -> None:
        self.achieved, self.desired = achieved, desired
        env = make_env(recipe.settings, recipe.source)
        weakref.finalize(self, env.close)
        with user_code("The environment's reset"):
            starts = [env.reset(seed=seed)[0] for seed in range(_TRIED)]
        examples = [np.array([s[key] for s in starts]) for key in ("achieved_goal", "desired_goal")]
        examples[1][::2] = examples[0][::2]
        self._functions: dict[str, GoalFunction] = {}
        for name in filter(env.has_wrapper_attr, ("compute_reward", "compute_terminated")):
            try:
                part = recipe.facts.parts[achieved]
                self._functions[name] = GoalFunction(env.get_wrapper_attr(name), part, examples)
            except Exception as error:
                print(
                    f"Hindsight replay cannot use {name}, which raised {error!r}.", file=sys.stderr
                )

    @classmethod
    def of(cls, recipe: EnvRecipe) -> Self | None:
        if not recipe.settings.learner.sac.hindsight or not (parts := goal_parts(recipe.facts)):
            return None
        goals = cls(recipe, *parts)
        return goals if "compute_reward" in goals._functions else None

    def rewards(self, achieved: Array, desired: Array) -> Array:
        with user_code("The environment's compute_reward"):
            rewards = self._functions["compute_reward"](achieved, desired)
        if not np.isfinite(rewards).all():
            raise WorkError("The environment's compute_reward gave NaN or infinity.", "env_error")
        return rewards

    def terminations(self, achieved: Array, desired: Array) -> Array:
        if "compute_terminated" not in self._functions:
            return np.zeros(len(achieved), bool)
        with user_code("The environment's compute_terminated"):
            return self._functions["compute_terminated"](achieved, desired) != 0

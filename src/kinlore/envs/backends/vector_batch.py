"""Step all the copies of a vector environment in one call, where that changes no episode."""

import contextlib
import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts
from kinlore.envs.backends.base import Backend
from kinlore.envs.backends.gymnasium_batch import GymnasiumBatch
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome
from kinlore.envs.imports import user_code
from kinlore.envs.make import Env
from kinlore.envs.spaces import leaves_of
from kinlore.envs.time_limit import layers
from kinlore.envs.vector import MakeVector, OneCopy, info_of, last_of, row_of
from kinlore.envs.vector_copies import Copies, plays_alike

_FEWEST_COPIES = 2


class VectorBackend(Backend):
    proves = False  # Arrays of many copies may round in their own way.

    def refine(self, env: Any, facts: EnvFacts) -> EnvFacts | None:
        if (make := _maker(env)) is None and not isinstance(env.unwrapped, OneCopy):
            return None
        if (
            make
            and not facts.has("text")
            and facts.masks != "method"
            and plays_alike(env, make, facts)
        ):
            return facts.model_copy(update={"vector": "together"})
        is_only_form = isinstance(env.unwrapped, OneCopy)
        return facts.model_copy(update={"vector": "apart"}) if is_only_form else None

    def serves(self, facts: EnvFacts) -> bool:
        return facts.vector == "together"

    def open(self, recipe: EnvRecipe, size: int) -> BatchEnv:
        apart = size < _FEWEST_COPIES or recipe.raised_limit or recipe.facts.new_copies
        return GymnasiumBatch(recipe, size) if apart else VectorBatch(recipe, size)


def _maker(env: Env) -> MakeVector | None:
    """Return how to make many copies, unless a wrapper would then be missing."""
    if isinstance(base := env.unwrapped, OneCopy):
        is_bare = all(layer is base or type(layer) is TimeLimit for layer in layers(env))
        return base.make_vector if is_bare else None
    spec = env.spec
    if spec is None or spec.vector_entry_point is None or spec.additional_wrappers:
        return None

    def make(copies: int) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make_vec(spec, copies, "vector_entry_point")

    return make


class VectorBatch(GymnasiumBatch):
    def __init__(self, recipe: EnvRecipe, size: int) -> None:
        super().__init__(recipe, size)
        self._plain = self._make()
        make = _maker(self._plain)
        assert make is not None
        with user_code(f"Making {size} copies of {recipe.settings.env}"):
            self._copies = Copies(make, size)

    def _reset(self, rows: Array) -> None:
        for row in rows.tolist():
            observation, info = self._call(row, self._copies.reset, row, int(self.seeds[row]))
            self._keep(row, observation, info, ended=False)
        self._check_observations(rows)

    def _step(self, rows: Array, actions: Array) -> Outcome:
        space, doing = self.actions.space, f"A step of {self.recipe.settings.env}"
        given = actions.astype(space.dtype).reshape(len(rows), *space.shape)
        with user_code(doing), self._copies.stepped(rows, given) as (observations, *results, infos):
            rewards, terminated, truncated = (np.asarray(each)[rows] for each in results)
            outcome = Outcome(
                rewards.astype(float), terminated.astype(bool), truncated.astype(bool)
            )
            leaves = leaves_of(self._parts, observations)
            for part, leaf in zip(self.observations, leaves, strict=True):
                part[rows] = np.asarray(leaf)[rows]
            ended = outcome.ended
            # Only these need their infos: for a mask, or for the measures of an episode.
            needed = ended | (self.lengths[rows] >= self.recipe.settings.max_episode_steps)
            for place in np.flatnonzero(needed | (self.masks is not None)).tolist():
                row, cut = int(rows[place]), not terminated[place]
                if ended[place]:
                    seen = last_of(self._copies.many, observations, infos, row, cut=cut)
                else:
                    seen = row_of(observations, row), info_of(infos, row)
                self._keep(row, *seen, ended=ended[place])
        self.recipe.pulse()
        if len(wrong := np.flatnonzero(~np.isfinite(outcome.rewards))):
            raise self._fault(int(rows[wrong[0]]), f"the reward is {outcome.rewards[wrong[0]]}")
        self._check_observations(rows)
        return outcome

    def instance(self, row: int) -> Env:
        return self._plain

    def close(self) -> None:
        with contextlib.suppress(Exception):  # It must not hide an error that led here.
            self._copies.close()
            self._plain.close()

"""Play the user's own policy function in the real environment, in a slot."""

import base64
import copy
import inspect
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from kinlore.base.errors import InputError, brief
from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery, pack_discoveries, record
from kinlore.envs.backends.gymnasium_batch import GymnasiumBatch
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.imports import import_callable, user_code
from kinlore.envs.make import Env

_OFFERED = ("info", "mask", "env")


class _Remembering(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A batch keeps observations as arrays, and the function expects them as they were given."""

    observed: Any
    info: dict[str, Any]

    def reset(self, **options: Any) -> Any:
        self.observed, self.info = result = self.env.reset(**options)
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.observed, self.info = result[0], result[-1]
        return result


class _OneCopy(GymnasiumBatch):
    current: _Remembering

    def _make(self) -> Env:
        self.current = _Remembering(super()._make())
        return self.current


def answer_baseline(recipe: EnvRecipe, job: dict[str, Any]) -> dict[str, Any]:
    """With `most_steps`, stop after the episode that reaches it, and give the actions too."""
    source = recipe.source.model_copy(update={"folders": (*recipe.source.folders, *job["folders"])})
    policy = import_callable(job["policy"], source)
    measures, played, steps = [], [], 0
    # Without `replays` it neither takes nor leaves a spare copy.
    with _OneCopy(replace(recipe, replays=False), 1) as env:
        for scores, episode in _play(env, policy, job["policy"], range(*job["seeds"])):
            measures.append(scores)
            if job["most_steps"]:
                played.append(episode)
                if (steps := steps + len(episode)) >= job["most_steps"]:
                    break
    return {"measures": measures, "played": base64.b64encode(pack_discoveries(played)).decode()}


def _play(
    env: _OneCopy, policy: Any, name: str, seeds: Sequence[int]
) -> Iterator[tuple[dict[str, float], Discovery]]:
    for seed in seeds:
        env.reset(env.rows, [seed])
        # So a policy that draws from any of these plays an episode the same way every time.
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        env.current.action_space.seed(seed)
        with user_code(f"Making the policy {name}"):
            act: Any = policy() if inspect.isclass(policy) else policy
        wanted, ended = _wanted(act, name), False
        while not ended:
            place = f"At step {env.lengths[0] + 1} with seed {seed}, the policy {name}"
            mask = None if env.masks is None else env.masks[0].copy()
            offered = {"info": env.current.info, "mask": mask, "env": env.current.env}
            with user_code(place):
                given = act(copy.deepcopy(env.current.observed), **{n: offered[n] for n in wanted})
            ended = env.step(env.rows, _executed(env, given, place)).ended[0]
        yield env.measures(0), record(env, 0)


def _wanted(act: Callable[..., Any], name: str) -> list[str]:
    try:
        signature = inspect.signature(act)
        wanted = [each for each in list(signature.parameters)[1:] if each in _OFFERED]
        signature.bind(None, **dict.fromkeys(wanted))
    except ValueError:  # It is compiled, and does not say what it takes.
        return []
    except TypeError as error:
        raise InputError(
            f"The policy {name} cannot be called ({error}). It takes the observation, and may "
            f"then take parameters named {', '.join(_OFFERED)}."
        ) from None
    return wanted


def _executed(env: GymnasiumBatch, given: Any, place: str) -> Array:
    actions, space = env.actions, env.actions.space
    try:
        values = np.asarray(given, float).reshape(1, space.width)
    except (TypeError, ValueError):
        values = np.full((1, space.width), np.nan)
    if np.isfinite(values).all():
        values = np.clip(values, *space.bounds()) if space.continuous else values
        executed = values.astype(actions.dtype)
        if space.continuous or ((executed == values).all() and actions.are_in_space(executed)):
            if not actions.legal(executed, env.masks).all():
                raise InputError(f"{place} returned {brief(given)}, which the mask forbids.")
            return executed
    described = env.instance(0).action_space
    raise InputError(f"{place} returned {brief(given)}, which is not an action of {described}.")

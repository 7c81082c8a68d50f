"""Find an environment's own limit on an episode's steps, and raise it."""

import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kinlore.config.environment import EnvFacts
from kinlore.config.settings import Settings

if TYPE_CHECKING:  # The coordinator asks for limits too, and has no use for Gymnasium.
    from gymnasium import Env

_USUAL_LIMIT: int = Settings.model_fields["max_episode_steps"].default
_ALE_MODULE, _ALE_FRAMES = "ale_py.env", "max_num_frames_per_episode"


def layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper, from the outside in, and then the environment itself."""
    from gymnasium import Wrapper

    while isinstance(env, Wrapper):
        yield env
        env = env.env
    yield env


def is_minigrid(env: Any) -> bool:
    return "minigrid" in sys.modules and isinstance(
        env.unwrapped, sys.modules["minigrid"].minigrid_env.MiniGridEnv
    )


def own_limit(env: Any) -> int | None:
    """Ask the wrappers, since an environment from a factory has no spec."""
    from gymnasium.wrappers import TimeLimit

    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    # BabyAI gives each episode a limit of its own, unless it was made with one.
    if is_minigrid(env) and getattr(env.unwrapped, "fixed_max_steps", True):
        limits.append(env.unwrapped.max_steps)
    base = env.unwrapped
    if type(base).__module__ == _ALE_MODULE and (frames := base.ale.getInt(_ALE_FRAMES)):
        skips = [getattr(layer, "frame_skip", 1) for layer in layers(env)]  # AtariPreprocessing's.
        limits.append(math.ceil(frames / (np.min(base._frameskip) * math.prod(skips))))
    return min(map(int, limits), default=None)


def chosen_limit(settings: Settings, facts: EnvFacts) -> int | None:
    """Return `max_episode_steps`, unless it is just the default."""
    is_default = settings.max_episode_steps == (facts.episode_limit or _USUAL_LIMIT)
    return settings.max_episode_steps if facts.limit_can_rise and not is_default else None


def raised_limit(settings: Settings, facts: EnvFacts) -> int | None:
    """Return `max_episode_steps`, if the environment might end its episodes before that."""
    limit = chosen_limit(settings, facts)
    return limit if limit and limit > (facts.episode_limit or 0) else None


def raise_limit(env: "Env[Any, Any]", limit: int) -> "Env[Any, Any]":
    from gymnasium.wrappers import TimeLimit

    base: Any = env.unwrapped
    if is_minigrid(env) and not getattr(base, "fixed_max_steps", True):
        base.max_steps, base.fixed_max_steps = limit, True
    elif is_minigrid(env):
        base.max_steps = max(base.max_steps, limit)
    elif type(base).__module__ == _ALE_MODULE:
        base.ale.setInt(_ALE_FRAMES, 0)  # It is read when a seeded reset loads the game.
    inner = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
    for layer in inner:  # One under a wrapper that repeats actions counts other steps.
        layer._max_episode_steps = sys.maxsize
    return TimeLimit(env, limit) if inner or type(base).__module__ == _ALE_MODULE else env

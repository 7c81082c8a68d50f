"""Look at a real environment and describe it in plain terms."""

import contextlib
import importlib.metadata
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from kinlore.base.errors import InputError
from kinlore.config.atari import is_atari
from kinlore.config.environment import EnvFacts, Leaf, Part, Source
from kinlore.config.settings import EnvSettings
from kinlore.envs.codec import MASK_KEY, TEXT_WIDTH, dtype_to_keep
from kinlore.envs.imports import user_code
from kinlore.envs.make import Env, make_env
from kinlore.envs.registry import BACKENDS
from kinlore.envs.time_limit import is_minigrid, own_limit

MAX_CHOICES = 100_000
_SMALLEST_IMAGE_SIDE = 8
_MOST_BOUNDS = 1000  # Every unit's conf.yaml repeats them.


def refuse_shared_instance(env: Env, settings: EnvSettings, source: Source) -> None:
    """Make a second copy, to see that it is not the first again."""
    if is_atari(settings):
        return
    other = make_env(settings, source)
    if other.unwrapped is env.unwrapped:
        raise InputError(
            f"{settings.env} returns the same environment each time. kinlore steps many copies "
            "side by side, so each call must make a new one."
        )
    with user_code("The environment's close()"):
        other.close()


def describe(env: Env) -> EnvFacts:
    for name in ("observation_space", "action_space"):
        if not hasattr(env, name):
            raise InputError(f"The environment has no {name}. Set it in __init__.")
    base: Any = env.unwrapped
    minigrid, grids = is_minigrid(env), []
    if minigrid:
        grids = [(base.agent_view_size, base.agent_view_size, 3), (base.width, base.height, 3)]
    parts = tuple(_parts(env.observation_space, (), grids))
    if not parts:
        raise InputError("The observation space is empty.")
    action = _leaf(env.action_space, "action")

    with user_code("The environment's reset(seed=0)"):
        result: Any = env.reset(seed=0)
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], dict):
        raise InputError("The environment's reset must return (observation, info).")
    masks: Any = None
    if not action.continuous and env.has_wrapper_attr("action_masks"):
        masks = "method"
    elif not action.continuous and MASK_KEY in result[1]:
        masks = "info"
    elif not action.continuous and any(part.path[:1] == (MASK_KEY,) for part in parts):
        masks = "observation"
    parts = tuple(p.model_copy(update={"kept_as": dtype_to_keep(p, result[0])}) for p in parts)
    facts = EnvFacts(
        parts=parts, action=action, masks=masks, minigrid=minigrid, episode_limit=own_limit(env),
        limit_can_rise=True, version=_version(base), problem_count=_problem_count(env),
    )  # fmt: skip
    return next(filter(None, (backend.refine(env, facts) for backend in BACKENDS)))


def _problem_count(env: Env) -> int | None:
    count = env.get_wrapper_attr("problem_count") if env.has_wrapper_attr("problem_count") else None
    return int(count) if isinstance(count, int | np.integer) and count > 0 else None


def _version(base: Env) -> str:
    package = getattr(base, "version_of", type(base).__module__.partition(".")[0])
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return f"{package} {importlib.metadata.version(package)}"
    return ""


def _parts(space: Any, path: tuple[Any, ...], grids: list[Any]) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _parts(child, (*path, key), grids)
    elif isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind == "U"):
        bounds: dict[str, Any] = {"low": (-np.inf,), "high": (np.inf,)}
        yield Part(
            path=path, kind="text", space="Text", shape=(TEXT_WIDTH,), dtype="float32", **bounds
        )
    else:
        leaf = _leaf(space, "observation")
        if leaf.continuous and max(len(leaf.low), len(leaf.high)) > _MOST_BOUNDS:
            leaf = leaf.model_copy(update={"low": (min(leaf.low),), "high": (max(leaf.high),)})
        yield Part(path=path, kind=_kind(leaf, grids), **leaf.model_dump())


def _kind(leaf: Leaf, grids: list[Any]) -> Any:
    if leaf.space in ("Discrete", "MultiDiscrete"):
        return "discrete"
    if leaf.shape in grids and leaf.dtype == "uint8":
        return "grid"
    long_sides = sum(side >= _SMALLEST_IMAGE_SIDE for side in leaf.shape)
    # A table of floats is more often a stack of vectors than a picture.
    least_axes = 2 if leaf.dtype == "uint8" else 3
    is_image = long_sides >= 2 and least_axes <= len(leaf.shape) <= 4
    return "image" if is_image else "vector"


def _leaf(space: Any, role: str) -> Leaf:
    name: Any
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        name, low, high = "Box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        name, low, high = "Discrete", space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        name, low, high = "MultiDiscrete", space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        name, low, high = "MultiBinary", 0, 1
    else:
        nesting = ", Text, and Dicts and Tuples of those" if role == "observation" else ""
        raise InputError(
            f"kinlore cannot use a {type(space).__name__} {role} space. It supports Box, Discrete, "
            f"MultiDiscrete, MultiBinary{nesting}. A wrapper can convert yours."
        )
    leaf = Leaf(
        space=name, shape=space.shape, dtype=str(space.dtype), low=_flat(low), high=_flat(high)
    )
    if name.endswith("Discrete") and (choices := sum(leaf.choices())) > MAX_CHOICES:
        raise InputError(f"The {role} space has {choices:,} choices; the limit is {MAX_CHOICES:,}.")
    return leaf


def _flat(bound: Any) -> tuple[float, ...]:
    values = np.asarray(bound, dtype=float).ravel()
    return tuple((values[:1] if (values == values[0]).all() else values).tolist())

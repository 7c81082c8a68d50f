"""Make one real Gymnasium environment from a study's settings."""

import inspect
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.base.extras import require_extra
from kinlore.config.atari import is_atari
from kinlore.config.design import RNA_DESIGN
from kinlore.config.environment import Registration, Source
from kinlore.config.settings import EnvSettings
from kinlore.config.values import decode
from kinlore.envs import bundled  # noqa: F401 (registers its environments)
from kinlore.envs.imports import import_callable, import_module, split_name, user_code
from kinlore.envs.time_limit import raise_limit
from kinlore.envs.unknown_ids import explain_unknown
from kinlore.envs.vector import as_plain, takes_num_envs

Env = gymnasium.Env[Any, Any]
VECTOR_ONLY = -1  # As `num_envs`, it marks a registration whose entry point is a vector one.
_STOCK_PACKAGES = ("gymnasium.", "minigrid.", "ale_py.", "kinlore.")


def make_env(
    settings: EnvSettings, source: Source, render_mode: str | None = None, limit: int | None = None
) -> Env:
    """`limit` raises the environment's own limit on an episode's steps."""
    if is_atari(settings):
        _find_spec(settings.env.rpartition(":")[2], "")
        from kinlore.envs.backends.atari.game import AtariGame

        return AtariGame(settings, render_mode, limit)
    env = _make_unwrapped(settings, source, render_mode, limit)
    for wrapper in settings.wrappers:
        for name, kwargs in wrapper.items():
            wrap = import_callable(name, source)
            with _calling(wrap, name, kwargs):
                env = _checked(wrap(env, **decode(kwargs)), name)
    return raise_limit(env, limit) if limit else env


def _make_unwrapped(
    settings: EnvSettings, source: Source, render_mode: str | None, limit: int | None
) -> Env:
    module_name, _, name = settings.env.rpartition(":")
    if name == RNA_DESIGN:
        require_extra("rna", name)
    kwargs: dict[str, Any] = decode(settings.env_kwargs)
    module = import_module(module_name, source) if module_name else None
    registration = own_registration(settings.env, source)
    if registration:
        import_module(split_name(registration.entry_point)[0], source)
    factory = getattr(module, name, None)
    if name not in gymnasium.registry and callable(factory):
        if render_mode and "render_mode" in inspect.signature(factory).parameters:
            kwargs["render_mode"] = render_mode
        with _calling(factory, settings.env, kwargs):
            return _from_factory(factory, kwargs, settings.env)

    if registration:
        spec = EnvSpec(name, **decode(registration.plain()))
    else:
        spec = _find_spec(name, module_name)
    creator: Any = spec.entry_point or spec.vector_entry_point
    with user_code(f"Importing {settings.env}"):
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
    if render_mode and _can_render(creator, render_mode):
        kwargs["render_mode"] = render_mode
    with _calling(creator, settings.env, kwargs), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is out of date")
        is_vector = inspect.isclass(creator) and issubclass(creator, VectorEnv)
        if is_vector or spec.entry_point is None or spec.kwargs.get("num_envs") == VECTOR_ONLY:
            return _from_vector_entry_point(creator, spec, kwargs, limit)
        # The adapter makes its own checks, on every step and with clearer messages.
        return gymnasium.make(spec, **kwargs | {"disable_env_checker": True})


def _from_factory(factory: Any, kwargs: dict[str, Any], name: str) -> Env:
    def make(copies: int) -> Any:
        return factory(**kwargs | {"num_envs": copies})

    if takes_num_envs(factory) and isinstance(vector := make(1), VectorEnv):
        return as_plain(vector, make)
    env = factory(**kwargs)
    return as_plain(env, None) if isinstance(env, VectorEnv) else _checked(env, name)


def _from_vector_entry_point(
    creator: Any, spec: EnvSpec, kwargs: dict[str, Any], raised: int | None
) -> Env:
    """It is called as `gymnasium.make_vec` calls it."""
    kwargs = spec.kwargs | kwargs
    if limit := kwargs.get("max_episode_steps", spec.max_episode_steps):
        kwargs["max_episode_steps"] = limit = max(limit, raised or 0)

    def make(copies: int) -> Any:
        return creator(**kwargs | {"num_envs": copies})

    if not isinstance(vector := make(1), VectorEnv):
        raise InputError(f"{spec.id} made {brief(vector)}, which is not a gymnasium VectorEnv.")
    env = as_plain(vector, make)
    return TimeLimit(env, limit) if limit else env


def _can_render(creator: Any, mode: str) -> bool:
    metadata = getattr(creator, "metadata", None)  # A Wrapper class has a property there.
    if isinstance(metadata, Mapping):
        return mode in metadata.get("render_modes", [mode])
    parameters = inspect.signature(creator).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in parameters)


def own_registration(env: str, source: Source) -> Registration | None:
    """Return the study's record of how an id was registered, unless it is a stock id."""
    registration = source.registration
    stock = registration and registration.entry_point.startswith(_STOCK_PACKAGES)
    return None if stock and _is_registered(env) else registration


def _is_registered(name: str) -> bool:
    if name not in gymnasium.registry and not name.startswith("ALE/"):
        import minigrid  # noqa: F401 (registers its tasks)
    if name not in gymnasium.registry:
        try:
            import ale_py  # noqa: F401 (registers its games)
        except ModuleNotFoundError:
            if name.startswith("ALE/") or "NoFrameskip" in name:
                raise InputError(
                    f"{name} needs the extra kinlore[atari]. Install what that adds with:\n"
                    "  python -m pip install 'ale-py>=0.12'"
                ) from None
    return name in gymnasium.registry


def _find_spec(name: str, module_name: str) -> EnvSpec:
    if _is_registered(name):
        return gymnasium.registry[name]
    raise InputError(explain_unknown(name, module_name))


@contextmanager
def _calling(function: Any, name: str, kwargs: Mapping[str, Any]) -> Iterator[None]:
    """Tell a mistyped or missing argument, which is bad input, from a fault in the user's code."""
    with user_code(f"Making {name}"):
        try:
            yield
        except TypeError as error:
            unknown = re.search(r"unexpected keyword argument '(.+?)'", str(error))
            if unknown and unknown[1] in kwargs:
                advice = suggestion(unknown[1], _parameters(function))
                raise InputError(f"{name} takes no argument '{unknown[1]}'.{advice}") from None
            missing = re.search(
                r"missing \d+ required [\w-]+ arguments?: ('(\w+)'.*?)(?: was|$)", str(error)
            )
            if missing and missing[2] in set(_parameters(function)) - set(kwargs):
                raise InputError(f"{name} needs a value for {missing[1]}.") from None
            raise


def _parameters(function: Any) -> list[str]:
    """Return the names of its parameters, and of the base classes that it may pass them to."""
    names: list[str] = []
    for link in getattr(function, "__mro__", [function]):
        with suppress(ValueError, TypeError):
            names += inspect.signature(link).parameters
    return names


def _checked(env: object, name: str) -> Env:
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} returned {brief(env)}, which is not a gymnasium.Env.")
    return env

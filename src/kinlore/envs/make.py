"""Make one real Gymnasium environment from a study's settings."""

import copy
import inspect
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.config.environment import Registration, Source
from kinlore.config.presets import PRESETS
from kinlore.config.settings import EnvSettings
from kinlore.envs.imports import import_callable, import_module, split_name, user_code

Env = gymnasium.Env[Any, Any]


def make_env(settings: EnvSettings, source: Source, render_mode: str | None = None) -> Env:
    env = _make_unwrapped(settings, source, render_mode)
    for wrapper in settings.wrappers:
        for name, kwargs in wrapper.items():
            wrap = import_callable(name, source)
            _check_arguments(wrap, f"The wrapper {name}", kwargs, env)
            with user_code(f"The wrapper {name}"):
                env = _checked(wrap(env, **copy.deepcopy(kwargs)), name)
    return env


def _make_unwrapped(settings: EnvSettings, source: Source, render_mode: str | None) -> Env:
    module_name, _, name = settings.env.rpartition(":")
    kwargs: dict[str, Any] = copy.deepcopy(settings.env_kwargs)
    module = import_module(module_name, source) if module_name else None
    registration = own_registration(settings.env, source)
    if registration:
        import_module(split_name(registration.entry_point)[0], source)
    factory = getattr(module, name, None)
    if name not in gymnasium.registry and callable(factory):
        if render_mode and "render_mode" in inspect.signature(factory).parameters:
            kwargs["render_mode"] = render_mode
        _check_arguments(factory, settings.env, kwargs)
        with user_code(f"Making {settings.env}"):
            return _checked(factory(**kwargs), settings.env)

    spec = EnvSpec(name, **registration.plain()) if registration else _find_spec(name, module_name)
    with user_code(f"Making {settings.env}"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is out of date")
        try:
            creator: Any = spec.entry_point
            creator = load_env_creator(creator) if isinstance(creator, str) else creator
            own = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
            _check_arguments(creator, settings.env, spec.kwargs | own)
            if render_mode in getattr(creator, "metadata", {}).get("render_modes", [render_mode]):
                kwargs |= {"render_mode": render_mode} if render_mode else {}
            # The adapter makes its own checks, on every step and with clearer messages.
            return gymnasium.make(spec, **kwargs, disable_env_checker=True)
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"{settings.env} needs another package: {error}") from None


def own_registration(env: str, source: Source) -> Registration | None:
    """Return the study's record of how an id was registered, unless it is a stock id."""
    registration = source.registration
    stock = registration and registration.entry_point.startswith(("gymnasium.", "minigrid."))
    return None if stock and _is_registered(env) else registration


def _is_registered(name: str) -> bool:
    if name not in gymnasium.registry:
        import minigrid  # noqa: F401 (registers its tasks)
    return name in gymnasium.registry


def _find_spec(name: str, module_name: str) -> EnvSpec:
    if _is_registered(name):
        return gymnasium.registry[name]
    versions = [spec for spec in gymnasium.registry.values() if spec.id.startswith(f"{name}-v")]
    if versions:
        newest = max(versions, key=lambda spec: spec.version or 0)
        raise InputError(f"The id {brief(name)} lacks its version. Did you mean '{newest.id}'?")
    if module_name:
        own = [key for key, value in vars(sys.modules[module_name]).items() if callable(value)]
        raise InputError(
            f"The module '{module_name}' neither registers nor defines {brief(name)}."
            f"{suggestion(name, [*gymnasium.registry, *own])}"
        )
    raise InputError(
        f"Unknown preset or environment {brief(name)}."
        f"{suggestion(name, [*gymnasium.registry, *PRESETS])} "
        "If a module registers it, write module:Id."
    )


def _check_arguments(function: Any, name: str, kwargs: Mapping[str, Any], *args: Any) -> None:
    """Tell a mistyped argument, which is bad input, from a fault inside the user's code."""
    # A constructor that takes **kwargs passes them on to its base class.
    is_class = inspect.isclass(function)
    chain = (
        [base for base in function.__mro__ if "__init__" in vars(base)] if is_class else [function]
    )
    known: list[str] = []
    for link in chain:
        try:
            signature = inspect.signature(link)
        except ValueError:
            return
        known += signature.parameters
        if not any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
            break
    else:
        return
    for key in kwargs:
        if key not in known:
            raise InputError(f"{name} takes no argument {brief(key)}.{suggestion(key, known)}")
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{name} cannot be called with the arguments given: {error}.") from None


def _checked(env: object, name: str) -> Env:
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} returned {brief(env)}, which is not a gymnasium.Env.")
    return env

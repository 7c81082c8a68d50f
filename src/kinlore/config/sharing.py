"""A study's settings as they leave this computer, in a file or for a lent host.

An argument is named as its environment takes it, and a wrapper's as `Wrapper.name`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kinlore.config.design import has_inline_targets
from kinlore.config.environment import Source
from kinlore.config.harmless import Callee
from kinlore.config.settings import Settings
from kinlore.config.values import decode

LEFT_OUT = "<left out>"  # Stands in for a value, so that no default takes its place unnoticed.

# From an argument's name, its value and what takes it, to its new value.
_Change = Callable[[str, Any, Callee], Any]


@dataclass(frozen=True, slots=True)
class Shared:
    settings: Settings
    source: Source
    left_out: tuple[str, ...]


def shared(settings: Settings, source: Source) -> Shared:
    """Drop the description, the folders, and each value that is not known to be harmless."""

    def screen(name: str, value: Any, callee: Callee) -> Any:
        is_shared = name in settings.share_arguments or (
            name == "targets" and has_inline_targets(settings)
        )
        is_shared = is_shared or callee.may_share(name, decode(value))
        return value if is_shared else LEFT_OUT

    screened, source = _changed(settings, source, screen)
    screened = screened.model_copy(update={"description": ""})
    source = Source(registration=source.registration)
    return Shared(screened, source, left_out(screened, source))


def left_out(settings: Settings, source: Source) -> tuple[str, ...]:
    """Return the arguments that need a value before the environment can be made."""
    values: list[tuple[str, Any]] = []
    _changed(settings, source, lambda name, value, _: values.append((name, value)))
    return tuple(dict.fromkeys(name for name, value in values if value == LEFT_OUT))


def filled(settings: Settings, source: Source, given: Mapping[str, Any]) -> tuple[Settings, Source]:
    """Put the `given` values, in their stored form, in place of those that were left out."""
    return _changed(
        settings, source, lambda name, old, _: given.get(name, old) if old == LEFT_OUT else old
    )


def describe_left_out(names: Sequence[str]) -> str:
    return (
        f"The values of {', '.join(names)} were left out, since they may be private. Add any that "
        "are not to the setting share_arguments."
    )


def agree(theirs: Any, ours: Mapping[str, Any]) -> bool:
    """Whether two sets of arguments are the same, apart from those that either leaves out."""
    return isinstance(theirs, dict) and all(
        LEFT_OUT in (theirs.get(name), ours.get(name))
        or (name in theirs and name in ours and theirs[name] == ours[name])
        for name in {*theirs, *ours}
    )


def wrappers_agree(theirs: Any, ours: Sequence[Mapping[str, Mapping[str, Any]]]) -> bool:
    return (
        isinstance(theirs, list)
        and len(theirs) == len(ours)
        and all(
            isinstance(their, dict)
            and their.keys() == our.keys()
            and all(agree(their[name], our[name]) for name in our)
            for their, our in zip(theirs, ours, strict=True)
        )
    )


def _changed(settings: Settings, source: Source, change: _Change) -> tuple[Settings, Source]:
    def each(arguments: Mapping[str, Any], callee: Callee, prefix: str = "") -> dict[str, Any]:
        return {name: change(prefix + name, value, callee) for name, value in arguments.items()}

    def callee_of(*names: str) -> Callee:
        packages = [re.split("[.:]", name)[0] for name in names if name]
        return Callee(packages, source.folders, source.cwd)

    registration, module = source.registration, settings.env.rpartition(":")[0]
    env = callee_of(module, registration.entry_point if registration else "")
    env_kwargs = each(settings.env_kwargs, env)
    wrappers = [
        {name: each(arguments, callee_of(name), re.split("[.:]", name)[-1] + ".")}
        for wrapper in settings.wrappers
        for name, arguments in wrapper.items()
    ]
    if registration:
        used = {k: v for k, v in registration.kwargs.items() if k not in env_kwargs}
        registration = registration.model_copy(update={"kwargs": each(used, env)})
        source = source.model_copy(update={"registration": registration})
    update = {"env_kwargs": env_kwargs, "wrappers": tuple(wrappers)}
    return settings.model_copy(update=update), source

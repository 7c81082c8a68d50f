"""What a volunteer's host runs without --allow-env: stock environments, plain arguments."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from kinlore.base.errors import brief
from kinlore.config.design import has_inline_targets
from kinlore.config.environment import Source
from kinlore.config.settings import Settings
from kinlore.envs.imports import split_name

_TABLES = "Blackjack|CliffWalking|CliffWalkingSlippery|FrozenLake|FrozenLake8x8|Taxi"
_CONTROL = "Acrobot|CartPole|MountainCar|MountainCarContinuous|Pendulum"
# Each family's ids, and the arguments that it may be given.
_ENVIRONMENTS = {
    rf"({_CONTROL})-v\d+": {"g", "goal_velocity", "sutton_barto_reward"},
    rf"({_TABLES})-v\d+": {"natural", "sab", "is_slippery", "map_name", "is_rainy"},
    r"(minigrid:)?(MiniGrid|BabyAI)-[\w-]+-v\d+": {
        *("max_steps", "agent_view_size", "size", "room_size", "num_rows", "num_crossings")
    },
    r"(ale_py:)?ALE/\w+-v5": {
        *("mode", "difficulty", "full_action_space", "repeat_action_probability", "frameskip")
    },
}
_WRAPPERS = {
    "gymnasium.wrappers": {
        *("ClipAction", "ClipReward", "FlattenObservation", "FrameStackObservation"),
        *("GrayscaleObservation", "RescaleAction", "TimeAwareObservation", "TimeLimit"),
    },
    "minigrid.wrappers": {
        *("FlatObsWrapper", "FullyObsWrapper", "ImgObsWrapper", "OneHotPartialObsWrapper"),
        *("RGBImgObsWrapper", "RGBImgPartialObsWrapper", "ViewSizeWrapper"),
    },
}
_WORD = re.compile(r"\w{1,20}")


def why_not_allowed(settings: Settings, source: Source, allowed: Collection[str]) -> str | None:
    """Say what the study would run beyond the built-in list and the `allowed` modules."""
    named = [*filter(None, [settings.learner.network.encoder, settings.corpus.cell_function])]
    for wrapper in settings.wrappers:
        for name, kwargs in wrapper.items():
            module, attribute = split_name(name)
            if attribute not in _WRAPPERS.get(module, ()) or not _are_plain(kwargs):
                named.append(name)
    if not is_built_in(settings, source):
        registered = source.registration.entry_point if source.registration else None
        prefixed = settings.env if ":" in settings.env else None
        named += [name for name in (prefixed, registered) if name] or [f"gymnasium:{settings.env}"]
    for name in named:
        module = split_name(name)[0]
        if not any(f"{module}.".startswith(f"{own}.") for own in allowed):
            return (
                f"it runs {brief(name)} in a way that is not on the built-in list, and the "
                f"host lacks --allow-env {brief(module)}, or a BOINC app that includes that"
            )
    return None


def why_incomplete(left_out: Collection[str], given: Collection[str]) -> str | None:
    """Say which of the values that the server keeps to itself the host's owner has not given."""
    if missing := [name for name in left_out if name not in given]:
        return (
            f"it needs {brief(', '.join(missing))}, which the server does not send. The host's "
            "owner can give values with 'join --arguments', or the researcher can add harmless "
            "ones to share_arguments"
        )
    return None


def is_built_in(settings: Settings, source: Source) -> bool:
    if has_inline_targets(settings) and not source.registration:
        return settings.env_kwargs.keys() <= {"targets"}
    entry_point = source.registration.entry_point if source.registration else "gymnasium."
    return (
        entry_point.startswith(("gymnasium.", "minigrid.", "ale_py."))
        and _are_plain(settings.env_kwargs)
        and any(
            re.fullmatch(ids, settings.env) and arguments.issuperset(settings.env_kwargs)
            for ids, arguments in _ENVIRONMENTS.items()
        )
    )


def _are_plain(kwargs: Mapping[str, Any]) -> bool:
    """No value can then name a file or a module."""
    return all(
        isinstance(value, int | float) or (isinstance(value, str) and _WORD.fullmatch(value))
        for value in kwargs.values()
    )

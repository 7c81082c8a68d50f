"""Which studies get kinlore's own Atari preprocessing, and what follows from that."""

import re
from typing import Any

from kinlore.config.settings import EnvSettings

FRAME_SKIP = 4
# What `atari.fire_on_reset` plays at the start, and after a lost life. 1 is FIRE.
FIRST_ACTIONS, NEW_LIFE_ACTIONS = (1, 2), (0, 1, 2)
_ID = re.compile(r"(ale_py:)?ALE/\w+-v5")
_OLD_ID = re.compile(r"(?:ale_py:)?(\w+)NoFrameskip-v4")
_STICKY = "repeat_action_probability"
_GAME_KWARGS = {"mode", "difficulty", "full_action_space", _STICKY}


def is_atari(settings: EnvSettings) -> bool:
    """Wrappers or other arguments mean that the user does the preprocessing."""
    plain = not settings.wrappers and _GAME_KWARGS.issuperset(settings.env_kwargs)
    return plain and _ID.fullmatch(settings.env) is not None


def current_id(env: str) -> str:
    """Return the id of today for one that was meant to be used with the standard wrappers."""
    old = _OLD_ID.fullmatch(env)
    return f"ALE/{old[1]}-v5" if old else env


def implied_by_id(env: str) -> dict[str, Any]:
    """Return the settings by which `current_id(env)` plays as `env` does."""
    return {"atari.sticky_actions": 0.0} if _OLD_ID.fullmatch(env) else {}


def sticky_chance(settings: EnvSettings) -> Any:
    return settings.env_kwargs.get(_STICKY, settings.atari.sticky_actions)


def replay_kwargs(settings: EnvSettings) -> dict[str, Any]:
    """Return the arguments with which stock Gymnasium replays the study's discoveries."""
    return settings.env_kwargs | ({_STICKY: 0} if is_atari(settings) else {})

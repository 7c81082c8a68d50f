"""The corpus as JSON Lines, which anyone can replay in stock Gymnasium.

Every recipe here has the settings that may be shared, and so cannot make an environment.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinlore.base.errors import brief
from kinlore.base.tensors import Array
from kinlore.config import sharing
from kinlore.config.atari import replay_kwargs
from kinlore.config.environment import Leaf
from kinlore.config.settings import Settings
from kinlore.config.values import untagged
from kinlore.corpus.discovery import Discovery
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import action_dtype

MAX_FILE_BYTES = 256 * 2**20
_ROOM_BESIDE_ACTIONS = 4 * 2**20  # Characters of a line, mostly for env_kwargs.
_ROOM_FOR_A_NUMBER = 64
_FILLED_LINE = re.compile(r"[^\s\ufeff].*")


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    content: Discovery | str  # Or the reason why it is not one.
    env_version: str | None = None


def format_line(discovery: Discovery, recipe: EnvRecipe) -> str:
    return json.dumps(line_fields(discovery, recipe)) + "\n"


def line_fields(discovery: Discovery, recipe: EnvRecipe) -> dict[str, Any]:
    settings = recipe.settings
    return {
        "env": settings.env,
        "env_kwargs": replay_kwargs(settings),
        **({"wrappers": settings.wrappers} if settings.wrappers else {}),
        "env_version": discovery.env_version or recipe.facts.version,
        "seed": discovery.seed,
        "actions": discovery.actions.reshape(-1, *recipe.facts.action.shape).tolist(),
        "return": discovery.total,
        "finder": discovery.finder,
        "grew_from": discovery.grew_from,
    }


def parse_lines(text: str, recipe: EnvRecipe) -> Iterator[Line]:
    numbers = recipe.settings.max_episode_steps * recipe.facts.action.width
    longest, number, start = _ROOM_BESIDE_ACTIONS + numbers * _ROOM_FOR_A_NUMBER, 1, 0
    for match in _FILLED_LINE.finditer(text):
        number, start = number + text.count("\n", start, match.start()), match.end()
        try:
            if match.end() - match.start() > longest:
                raise ValueError(f"it is longer than {longest:,} characters")
            fields = json.loads(match[0].rstrip(), object_pairs_hook=_unique_keys)
            discovery = read_discovery(fields, recipe)
            yield Line(number, discovery, str(fields.get("env_version") or "")[:80] or None)
        except json.JSONDecodeError as error:
            why = f"{error.msg}, at column {error.colno}"
            if error.pos == len(error.doc):
                why = "it stops short; write each discovery whole on a line, with no list around"
            yield Line(number, f"it is not JSON ({why})")
        except RecursionError:
            yield Line(number, "it is nested too deeply")
        except (ValueError, OverflowError) as error:
            yield Line(number, str(error))


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"the key {brief(key)} is repeated")
        fields[key] = value
    return fields


def read_discovery(fields: Any, recipe: EnvRecipe) -> Discovery:
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    if missing := [key for key in ("env", "seed", "actions", "return") if key not in fields]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    settings = recipe.settings
    if str(fields["env"]).rpartition(":")[2] != settings.env.rpartition(":")[2]:
        raise ValueError(f"its env is {brief(fields['env'])}, but the study's is '{settings.env}'")
    _check_arguments(fields, settings)
    seed, total = fields["seed"], fields["return"]
    if type(seed) not in (int, float) or not 0 <= seed < 2**63 or seed != int(seed):
        raise ValueError(f"its seed is {brief(seed)}, not a whole number from 0 to 2**63 - 1")
    if type(total) not in (int, float) or not math.isfinite(total):
        raise ValueError(f"its return is {brief(total)}, not a finite number")
    actions = fields["actions"]
    if not isinstance(actions, list) or not actions:
        raise ValueError("its actions must be a list of at least one action")
    if len(actions) > settings.max_episode_steps:
        raise ValueError(
            f"it has {len(actions):,} actions, but an episode has at most "
            f"{settings.max_episode_steps:,}"
        )
    return Discovery(int(seed), _actions(actions, recipe.facts.action), float(total))


def _check_arguments(fields: dict[str, Any], settings: Settings) -> None:
    """A line may have them as plain JSON, in which a tuple is a list."""
    kwargs, wrappers = replay_kwargs(settings), list(settings.wrappers)
    forms = (kwargs, settings.env_kwargs, untagged(kwargs))
    theirs = fields.get("env_kwargs")
    if theirs is not None and not any(sharing.agree(theirs, own) for own in forms):
        raise ValueError(f"its env_kwargs are {brief(theirs)}, but the study's are {brief(kwargs)}")
    theirs = fields.get("wrappers")
    if theirs is not None and not any(
        sharing.wrappers_agree(theirs, own) for own in (wrappers, untagged(wrappers))
    ):
        raise ValueError(f"its wrappers are {brief(theirs)}, but the study's are {brief(wrappers)}")


def _actions(given: list[Any], space: Leaf) -> Array:
    try:
        values = np.array(given)
    except ValueError:
        values = np.array([None])
    if values.dtype.kind not in "iuf" or values.size != len(given) * space.width:
        raise ValueError(f"each action must be numbers of shape {space.shape}")
    values = values.reshape(len(given), space.width)
    with np.errstate(invalid="ignore", over="ignore"):
        actions = values.astype(action_dtype(space))
    low, high = space.bounds()
    legal = np.isfinite(actions) & (actions >= low) & (actions <= high)
    if actions.dtype.kind != "f":
        legal &= actions == values
    if not legal.all():
        index = int(np.argmin(legal.all(axis=1)))
        raise ValueError(f"action {index + 1} is {brief(given[index])}, outside the action space")
    return actions

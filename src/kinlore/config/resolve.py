"""Check what the user gave, fill in the rest, and say which study that is."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.base.files import content_hash
from kinlore.config import defaults, sac
from kinlore.config.environment import EnvFacts
from kinlore.config.keys import flatten, nest
from kinlore.config.settings import Settings
from kinlore.config.values import untagged

# These may change while a study stays the same study.
ADJUSTABLE = (
    *("env_steps", "stop_at", "max_seconds", "open_budget", "stall_seconds", "keep_checkpoints"),
    *("description", "slice_seconds", "lease_seconds", "share_arguments"),
)

_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "tuple_type": "a list, such as [a, b]",
    "invalid-json-value": "made of numbers, text, lists and dictionaries",
}


def check(given: Mapping[str, Any]) -> Settings:
    """Return `given` over the general defaults, or raise InputError naming each wrong value."""
    try:
        return Settings.model_validate(nest(given))
    except ValidationError as error:
        problems = dict.fromkeys(_describe(details) for details in error.errors()[:5])
        raise InputError("\n".join(problems)) from None


def resolve(given: Mapping[str, Any], facts: EnvFacts) -> Settings:
    chosen = defaults.for_environment(facts, given) | dict(given)
    if given.get("max_seconds") is not None and "env_steps" not in given:
        chosen.setdefault("open_budget", True)
    if check(chosen).plain_ppo:
        chosen |= defaults.PLAIN_PPO
    settings = check(defaults.from_other_settings(check(chosen), facts) | chosen)
    if settings.learner.traits.off_policy:
        sac.check_suits(settings, facts)
    return settings


def identity(given: Mapping[str, Any], facts: EnvFacts) -> dict[str, Any]:
    """Return the given settings that depart from the defaults.

    Two requests with one identity are one study. Defaults are left out so that a release which
    adds a setting still resumes the studies of the release before. A list and a tuple are
    alike here: the environment's fingerprint tells them apart if it does.
    """
    settings = resolve(given, facts)
    values = flatten(settings.plain())
    suited = defaults.for_environment(facts, given)
    usual = flatten(check(suited | {"env": settings.env}).plain())
    always = {"env", *defaults.from_other_settings(settings, facts)}
    return {
        key: untagged(values[key])
        for key in sorted(given)
        if key not in ADJUSTABLE
        and (key in always or key not in usual or values[key] != usual[key])
    }


def default_name(label: str, seed: int, departures: Mapping[str, Any]) -> str:
    others = {key: value for key, value in departures.items() if key != "seed"}
    digest = content_hash(json.dumps(others, sort_keys=True).encode())
    stem = re.sub(r"[^\w.-]+", "-", label).strip("-.")[:50] or "study"
    return f"{stem}-s{seed}-{digest[:6]}"


def _describe(details: ErrorDetails) -> str:
    key = ".".join(str(step) for step in details["loc"])
    kind, value = details["type"], details["input"]
    if kind == "missing":
        return f"The setting '{key}' is missing. Add a line such as 'env: CartPole-v1'."
    if kind == "value_error":
        return f"{key}{': ' if key else ''}{details['ctx']['error']}."
    if kind == "literal_error":
        options = re.findall("'([^']*)'", details["ctx"]["expected"])
        advice = suggestion(str(value), options)
        return f"{key} cannot be {brief(value)}.{advice} This version has: {', '.join(options)}."
    if kind in _EXPECTED:
        advice = suggestion(str(value), ["true", "false"]) if kind == "bool_type" else ""
        return f"{key} must be {_EXPECTED[kind]}, not {brief(value)}.{advice}"
    return f"{key} cannot be {brief(value)}: {details['msg'].replace('Input should', 'it must')}."

"""What makes studies one group, and a label for each group from the settings that differ."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kinlore.base.errors import printable
from kinlore.base.files import content_hash
from kinlore.config import sharing
from kinlore.config.keys import flatten
from kinlore.config.resolve import ADJUSTABLE
from kinlore.config.values import untagged
from kinlore.coordinator.store import corpus_store, problems
from kinlore.coordinator.store.study import Study

Configuration = dict[str, Any]
Screen = Callable[[Study, Configuration], Configuration]
ENVIRONMENT = "environment"
_NO_IMPORTS = content_hash(b"")
_LIMITS = {"env_steps", "stop_at", "max_seconds"}
_IGNORED = {"seed", *ADJUSTABLE} - _LIMITS
_ORIGINS = ("from", "demonstrations", ENVIRONMENT)
_LONGEST_VALUE = 40


def configuration(study: Study) -> Configuration:
    """Return all that bears on its results, but for the seed."""
    settings = untagged(flatten(study.settings.plain()))
    if study.settings.open_budget:  # These grew as the time allowed.
        settings |= {"env_steps": None, "population.generations": None}
    imports = corpus_store.imports_hash(study)
    version = content_hash(json.dumps(problems.version_of(study), sort_keys=True).encode())
    return {key: value for key, value in settings.items() if key not in _IGNORED} | {
        "from": study.row.start["blob"][:8] if study.row.start else None,
        "demonstrations": None if imports == _NO_IMPORTS else imports[:8],
        ENVIRONMENT: f"older ({version[:8]})" if problems.caveat(study) else version[:8],
    }


def in_full(study: Study, values: Configuration) -> Configuration:
    return values


def shareable(study: Study, values: Configuration) -> Configuration:
    """For a file, which leaves out the arguments that may be private, as an exported agent does."""
    if not any(key.startswith(("env_kwargs.", "wrappers")) for key in values):
        return values
    shared = untagged(flatten(sharing.shared(study.settings, study.source).settings.plain()))
    return {key: shared.get(key, value) for key, value in values.items()}


def differences(
    studies: Sequence[Study], configurations: Sequence[Configuration], screen: Screen
) -> list[Configuration]:
    """For each study, return its values of the keys in which those of its environment differ."""
    keys = {}
    for env in {each["env"] for each in configurations}:
        same = [(s, c) for s, c in zip(studies, configurations, strict=True) if c["env"] == env]
        keys[env] = _differing_keys([c for _, c in same], [s.row.identity for s, _ in same])
    return [
        screen(study, {key: own.get(key) for key in keys[own["env"]]})
        for study, own in zip(studies, configurations, strict=True)
    ]


def _differing_keys(
    configurations: Sequence[Configuration], given: Sequence[Mapping[str, Any]]
) -> list[str]:
    """Many defaults follow from what was given, so they are named only as a last resort."""

    def kinds(keys: Sequence[str]) -> int:
        return len({json.dumps([c.get(k) for k in keys], sort_keys=True) for c in configurations})

    every = dict.fromkeys(key for each in configurations for key in each)
    chosen = {*_LIMITS, *(key for each in given for key in each)}
    keys = [key for key in every if key in chosen and kinds([key]) > 1]
    for key in (*_ORIGINS, *every):
        if kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return keys


def as_text(
    differing: Sequence[Configuration], names: Sequence[str], envs: Sequence[str]
) -> list[str]:
    texts = [", ".join(f"{k}={describe_value(v)}" for k, v in own.items()) for own in differing]
    counts = Counter(zip(envs, texts, strict=True))
    return [
        name if not text else text if counts[env, text] == 1 else f"{text} ({name})"
        for text, name, env in zip(texts, names, envs, strict=True)
    ]


def describe_value(value: object) -> str:
    """Write it as `--set` takes it. A long one keeps its end, where paths and lists differ."""
    value = float(f"{value:.12g}") if isinstance(value, float) else value  # 0.1 + 0.2 is 0.3.
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = "none" if value is None else printable(text)
    return text if len(text) <= _LONGEST_VALUE else f"...{text[3 - _LONGEST_VALUE :]}"

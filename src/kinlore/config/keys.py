"""Settings as dotted keys, the form in which layers of them are checked and combined."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kinlore.base.errors import InputError, brief, nearest
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.config.values import encode

# The user names the entries of these, so each entry is a key of its own.
_OPEN_SECTIONS = ("env_kwargs", "population.mutate")


def _list_keys(model: type[Record], prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Record):
            keys += _list_keys(field.annotation, f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys


KEYS = _list_keys(Settings)
_SECTIONS = {key.rpartition(".")[0] for key in KEYS if "." in key} | set(_OPEN_SECTIONS)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested or dotted settings into dotted ones, refusing unknown and repeated keys."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        key = f"{prefix}{name}"
        if key in _SECTIONS:
            if value is not None and not isinstance(value, Mapping):
                raise InputError(f"{key} holds other settings, so it cannot be {brief(value)}.")
            add_once(flat, flatten(value or {}, f"{key}."))
        elif key in KEYS or key.rpartition(".")[0] in _OPEN_SECTIONS:
            add_once(flat, {key: _as_json(key, value)})
        else:
            raise InputError(f"Unknown setting {brief(key)}.{_advice(key)}")
    return flat


def add_once(flat: dict[str, Any], entries: Mapping[str, Any]) -> None:
    for key, value in entries.items():
        if key in flat:
            raise InputError(f"The setting '{key}' is repeated. Give it once.")
        flat[key] = value


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".")
        target = nested
        for section in sections:
            target = target.setdefault(section, {})
        target[name] = value
    return nested


def _as_json(key: str, value: Any) -> Any:
    if key == "wrappers" and isinstance(value, list | tuple):
        return encode(list(value), key)
    return encode(value, key) if key.startswith("env_kwargs.") else _without_numpy(value)


def _without_numpy(value: Any) -> Any:
    """Let a notebook pass NumPy values and tuples; they are stored as JSON's types."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_without_numpy(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _without_numpy(item) for key, item in value.items()}
    return value


def _advice(key: str) -> str:
    parent, _, name = key.rpartition(".")
    if parent == "population.mutate.learner":
        return f" Did you mean 'population.mutate.{name}'?"
    if parent.rpartition(".")[0] in _OPEN_SECTIONS:
        return f" Set {parent} whole, as {{{name}: ...}}."
    known = [*KEYS, *sorted(_SECTIONS)]
    by_last_name = {candidate.rpartition(".")[2]: candidate for candidate in known}
    by_last_name["learning_rate"] = "learner.lr"
    near_name = nearest(name, by_last_name)
    match = by_last_name.get(name) or (nearest(key, known) if parent else None)
    match = match or (by_last_name[near_name] if near_name else nearest(key, known))
    return f" Did you mean '{match}'?" if match else " 'kinlore config' lists every setting."

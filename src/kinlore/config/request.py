"""What the user asked for: a preset, id or file, with settings laid over it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.config import pytorchrl
from kinlore.config.atari import current_id
from kinlore.config.keys import add_once, flatten
from kinlore.config.presets import PRESETS
from kinlore.config.yaml_text import parse_yaml, read_study_file

_FILE_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True)
class Request:
    label: str  # Begins the study's default name.
    given: dict[str, Any]  # Dotted keys.
    folder: Path | None = None  # A study file's folder, where its modules may be too.
    notice: str | None = None  # For a PyTorchRL file: what was left out.


def read_request(
    study: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Request:
    if not isinstance(study, str | os.PathLike):
        raise InputError(
            f"A study is a preset, a Gymnasium id, 'module:function' or a YAML file, not "
            f"{brief(study)}. Other processes make the environment, so they need its name."
        )
    if settings is not None and not isinstance(settings, Mapping):
        raise InputError(f"settings must be a dictionary, not {brief(settings)}.")
    study = os.fspath(study)
    overrides = flatten(settings or {})
    if seed is not None:
        add_once(overrides, {"seed": seed})
    if study in PRESETS:
        return Request(study, PRESETS[study] | overrides)
    path = Path(study)
    if path.suffix.lower() in _FILE_SUFFIXES or os.path.isfile(study):  # noqa: PTH113 (never raises)
        given, notice = _read_file(path)
        return Request(
            path.stem, _with_current_id(given | overrides), path.resolve().parent, notice
        )
    return Request(study.rpartition(":")[2], _with_current_id({"env": study} | overrides))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `--set KEY=VALUE` options, whose values are YAML."""
    flat: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        key = key.strip()
        if not equals or not key:
            raise InputError(f"--set takes KEY=VALUE, not {brief(assignment)}.")
        value = text if key == "description" else parse_yaml(text, f"--set {key}")
        add_once(flat, flatten({key: value}))
    return flat


def _with_current_id(given: dict[str, Any]) -> dict[str, Any]:
    own_making = any(key.startswith(("wrappers", "env_kwargs")) for key in given)
    if own_making or not isinstance(given.get("env"), str):
        return given
    return given | {"env": current_id(given["env"])}


def _read_file(path: Path) -> tuple[dict[str, Any], str | None]:
    if not path.exists():
        neighbours = [
            str(other) for suffix in _FILE_SUFFIXES for other in path.parent.glob(f"*{suffix}")
        ]
        raise InputError(f"There is no study file {path}.{suggestion(str(path), neighbours)}")
    document = read_study_file(path, pytorchrl.without_secret)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, one to a line, such as 'env: CartPole-v1'.")
    try:
        if pytorchrl.is_pytorchrl(document):
            return pytorchrl.translate(document)
        return flatten(document), None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

"""What the user asked for: a preset, id or file, with settings laid over it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.config import pytorchrl
from kinlore.config.atari import current_id, implied_by_id
from kinlore.config.keys import add_once, flatten
from kinlore.config.presets import PRESETS, keeps_own_stop
from kinlore.config.study_file import read_study_file, read_value

_FILE_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True)
class Request:
    label: str  # Begins the study's default name.
    given: dict[str, Any]  # Dotted keys.
    folder: Path | None = None  # A study file's folder, where its modules may be too.
    notice: str | None = None  # For a PyTorchRL file: what was left out.
    earlier: dict[str, Any] | None = None  # What `given` was to the release that misread it.
    preset_stop: bool = False  # Whether `stop_at` is a preset's, and not the user's.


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
        kept = keeps_own_stop(study, overrides)
        preset = {key: value for key, value in PRESETS[study].items() if kept or key != "stop_at"}
        return Request(study, preset | overrides, preset_stop=kept)
    path = Path(study)
    if path.suffix.lower() in _FILE_SUFFIXES or os.path.isfile(study):  # noqa: PTH113 (never raises)
        return _read_file(path, overrides)
    return _with_current_id(Request(study.rpartition(":")[2], {"env": study} | overrides))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `--set KEY=VALUE` options, whose values are YAML."""
    flat: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        key = key.strip()
        if not equals or not key:
            raise InputError(f"--set takes KEY=VALUE, not {brief(assignment)}.")
        add_once(flat, flatten({key: read_value(key, text)}))
    return flat


def _with_current_id(request: Request) -> Request:
    given = request.given
    own_making = any(key.startswith(("wrappers", "env_kwargs")) for key in given)
    if own_making or not isinstance(given.get("env"), str):
        return request
    renamed = given | {"env": current_id(given["env"])}
    if not (implied := implied_by_id(given["env"])):
        return replace(request, given=renamed)
    earlier = (request.earlier or given) | {"env": renamed["env"]}
    return replace(request, given=implied | renamed, earlier=earlier)


def _read_file(path: Path, overrides: dict[str, Any]) -> Request:
    if not path.exists():
        neighbours = [
            str(other) for suffix in _FILE_SUFFIXES for other in path.parent.glob(f"*{suffix}")
        ]
        raise InputError(f"There is no study file {path}.{suggestion(str(path), neighbours)}")
    document = read_study_file(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold settings, one to a line, such as 'env: CartPole-v1'.")
    notice = earlier = None
    try:
        if pytorchrl.is_pytorchrl(document):
            given, notice, earlier = pytorchrl.translate(document)
            earlier |= overrides
        else:
            given = flatten(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return _with_current_id(
        Request(path.stem, given | overrides, path.resolve().parent, notice, earlier)
    )

"""`corpus.cell`: cells from the user's own function."""

import functools
import json
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from kinlore.base.errors import WorkError, brief
from kinlore.base.seeds import derive_seed
from kinlore.base.tensors import Array
from kinlore.config.environment import Source
from kinlore.envs.batch import BatchEnv
from kinlore.envs.bursts import KeepsInfo
from kinlore.envs.imports import import_callable, user_failure


def own_keys(env: BatchEnv, rows: Array, name: str) -> list[int]:
    assert isinstance(env, KeepsInfo)
    source = env.recipe.source
    function = _function(name, source.folders, source.cwd)
    return [_key(name, function, *env.latest(row)) for row in rows.tolist()]


def _key(name: str, function: Callable[[Any, Any], Any], observation: Any, info: Any) -> int:
    """Python's own hash would differ from process to process."""
    try:
        cell = function(observation, info)
    except (Exception, SystemExit) as error:
        raise user_failure(f"corpus.cell: {name}(observation, info)", error) from error
    try:
        if cell is not None:
            return derive_seed(_as_text(cell))
    except (TypeError, ValueError):
        pass
    raise WorkError(
        f"corpus.cell: {name} returned {brief(cell)}. A cell is a number, a text or an array, or "
        "a tuple of those.",
        "env_error",
    )


@functools.cache
def _function(name: str, folders: tuple[str, ...], cwd: str | None) -> Callable[[Any, Any], Any]:
    return import_callable(name, Source(folders=folders, cwd=cwd))


def _as_text(cell: Any) -> str:
    return json.dumps(cell, default=_plain, sort_keys=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(_as_text, value))
    if isinstance(value, bytes | Enum):
        return repr(value)
    raise TypeError

"""`corpus.cell`: cells from the user's own function, or from observations alone."""

import functools
import json
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from kinlore.base.errors import InputError, WorkError, brief
from kinlore.base.seeds import derive_seed
from kinlore.base.tensors import Array
from kinlore.config.environment import Source
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.bursts import KeepsInfo, ShowsState
from kinlore.envs.imports import import_callable, user_failure
from kinlore.envs.registry import (
    for_proof,
    open_for_episodes,
    open_for_search,
    open_real,
    without_twin,
)


def open_for_cells(recipe: EnvRecipe) -> BatchEnv:
    """A twin has no `info`, so a function of the user's gets the real package."""
    has_function = recipe.settings.corpus.cell_function
    return _as_asked(open_for_search(without_twin(recipe) if has_function else recipe))


def open_for_paths(recipe: EnvRecipe, paths: int) -> BatchEnv:
    """Open copies in which to verify or shorten discoveries."""
    return _as_asked(open_for_episodes(for_proof(recipe), paths))


def _as_asked(env: BatchEnv) -> BatchEnv:
    if env.recipe.settings.corpus.cell and isinstance(env, ShowsState):
        env.hide_state()
    return env


def check_cell_function(recipe: EnvRecipe) -> None:
    """Raise InputError unless it takes the first observation of an episode."""
    with open_real(recipe, 1) as env:
        env.reset(env.rows, [0])
        try:
            own_keys(env, env.rows, str(recipe.settings.corpus.cell))
        except WorkError as error:
            raise InputError(str(error)) from None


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

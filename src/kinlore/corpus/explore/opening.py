"""Open an environment for a search, showing no more of its state than `corpus.cell` allows."""

from kinlore.base.errors import InputError, WorkError
from kinlore.corpus.explore.own_cells import own_keys
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.bursts import ShowsState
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

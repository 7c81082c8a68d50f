"""Choose the adapter for an environment."""

from dataclasses import replace

from kinlore.envs.backends.cartpole import CartPoleTwin
from kinlore.envs.backends.gymnasium_batch import GymnasiumBatch
from kinlore.envs.backends.twin import TwinBatch, twin_for
from kinlore.envs.batch import BatchEnv, EnvRecipe

_TWIN_COPIES = 256
_REAL_COPIES = 16
_TWIN_SEARCHERS = 64
_REAL_SEARCHERS = 4


def open_batch(recipe: EnvRecipe, size: int) -> BatchEnv:
    if recipe.facts.twin and recipe.facts.minigrid:
        from kinlore.envs.backends.minigrid.batch import MiniGridBatch
        from kinlore.envs.backends.minigrid.twin import MiniGridTwin

        return MiniGridBatch(recipe, size, twin_for(MiniGridTwin, recipe))
    if recipe.facts.twin:
        return TwinBatch(recipe, size, twin_for(CartPoleTwin, recipe))
    return open_real(recipe, size)


def open_real(recipe: EnvRecipe, size: int) -> BatchEnv:
    """Open the environment's own package, never a twin."""
    if recipe.facts.atari:
        from kinlore.envs.backends.atari.batch import AtariBatch

        return AtariBatch(recipe, size)
    return GymnasiumBatch(recipe, size)


def open_for_episodes(recipe: EnvRecipe, episodes: int, agents: int = 1) -> BatchEnv:
    """Open as many copies as pay for each agent to play this many separate episodes."""
    most = _TWIN_COPIES if recipe.facts.twin else _REAL_COPIES
    return open_batch(recipe, agents * max(1, min(episodes, most)))


def open_for_search(recipe: EnvRecipe) -> BatchEnv:
    """Open few copies, since each burst should profit from what the one before it found."""
    recipe = for_proof(recipe)
    return open_batch(recipe, _TWIN_SEARCHERS if recipe.facts.twin else _REAL_SEARCHERS)


def for_proof(recipe: EnvRecipe) -> EnvRecipe:
    """Discoveries are found and verified in the real package, or in a twin of integers."""
    if recipe.facts.minigrid:
        return recipe
    return replace(recipe, facts=recipe.facts.model_copy(update={"twin": False}))

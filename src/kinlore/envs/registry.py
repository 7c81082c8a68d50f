"""The back ends, and how many copies each kind of work opens."""

from dataclasses import replace

from kinlore.config.environment import EnvFacts
from kinlore.envs.backends import atari, cartpole, gymnasium_batch, minigrid, vector_batch
from kinlore.envs.backends.base import Backend
from kinlore.envs.batch import BatchEnv, EnvRecipe

# An environment gets the first that takes it.
BACKENDS: tuple[Backend, ...] = (
    atari.AtariBackend(),
    minigrid.MiniGridBackend(),
    cartpole.CartPoleBackend(),
    vector_batch.VectorBackend(),
    gymnasium_batch.GymnasiumBackend(),
)
_TWIN_COPIES, _REAL_COPIES = 256, 16
_TWIN_SEARCHERS, _REAL_SEARCHERS = 64, 4


def backend_of(facts: EnvFacts) -> Backend:
    return next(backend for backend in BACKENDS if backend.serves(facts))


def open_batch(recipe: EnvRecipe, size: int) -> BatchEnv:
    return backend_of(recipe.facts).open(recipe, size)


def open_real(recipe: EnvRecipe, size: int) -> BatchEnv:
    """Open the environment's own package, never a twin."""
    return open_batch(without_twin(recipe), size)


def open_for_episodes(recipe: EnvRecipe, episodes: int, agents: int = 1) -> BatchEnv:
    """Open as many copies as pay for each agent to play this many separate episodes."""
    most = _TWIN_COPIES if recipe.facts.twin or recipe.facts.vector == "together" else _REAL_COPIES
    return open_batch(recipe, agents * max(1, min(episodes, most)))


def open_for_search(recipe: EnvRecipe) -> BatchEnv:
    """Open few copies, since each burst should profit from what the one before it found."""
    recipe = for_proof(recipe)
    return open_batch(recipe, _TWIN_SEARCHERS if recipe.facts.twin else _REAL_SEARCHERS)


def for_proof(recipe: EnvRecipe) -> EnvRecipe:
    """Discoveries are found and verified in the real package, or in a twin of integers."""
    return recipe if backend_of(recipe.facts).proves else without_twin(recipe)


def without_twin(recipe: EnvRecipe) -> EnvRecipe:
    return replace(recipe, facts=recipe.facts.model_copy(update={"twin": False, "vector": None}))

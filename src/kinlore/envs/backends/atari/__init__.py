"""Atari games through ale-py, with the standard preprocessing."""

from typing import Any

from kinlore.config.atari import FRAME_SKIP
from kinlore.config.environment import EnvFacts
from kinlore.envs.backends.base import Backend
from kinlore.envs.batch import BatchEnv, EnvRecipe


class AtariBackend(Backend):
    exact_snapshots = False

    def refine(self, env: Any, facts: EnvFacts) -> EnvFacts | None:
        if not type(env.unwrapped).__module__.startswith(__name__):
            return None
        from kinlore.envs.backends.atari.console import VERSION

        console = env.unwrapped.console
        own = {"atari": True, "has_fire": console.has_fire, "version": VERSION}
        return facts.model_copy(update=own | {"episode_limit": console.frame_limit // FRAME_SKIP})

    def serves(self, facts: EnvFacts) -> bool:
        return facts.atari

    def open(self, recipe: EnvRecipe, size: int) -> BatchEnv:
        from kinlore.envs.backends.atari.batch import AtariBatch

        return AtariBatch(recipe, size)

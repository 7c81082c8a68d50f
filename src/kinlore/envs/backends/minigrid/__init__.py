"""The array twin of MiniGrid."""

from typing import Any

from kinlore.config.environment import EnvFacts
from kinlore.envs.backends.base import Backend
from kinlore.envs.backends.twin import twin_for
from kinlore.envs.batch import BatchEnv, EnvRecipe


class MiniGridBackend(Backend):
    def refine(self, env: Any, facts: EnvFacts) -> EnvFacts | None:
        if not facts.minigrid:
            return None
        from kinlore.envs.backends.minigrid.rules import rules_for

        return facts.model_copy(update={"twin": True}) if rules_for(env) else None

    def serves(self, facts: EnvFacts) -> bool:
        return facts.twin and facts.minigrid

    def open(self, recipe: EnvRecipe, size: int) -> BatchEnv:
        from kinlore.envs.backends.minigrid.batch import MiniGridBatch
        from kinlore.envs.backends.minigrid.compiled import CompiledBatch, kernels
        from kinlore.envs.backends.minigrid.twin import MiniGridTwin

        batch = CompiledBatch if kernels() else MiniGridBatch
        return batch(recipe, size, twin_for(MiniGridTwin, recipe))

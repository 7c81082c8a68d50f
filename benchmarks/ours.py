"""kinlore's learner as a bare loop: no unit, no coordinator and no corpus."""

from pathlib import Path

import numpy as np
from cases import Settings

from kinlore.config.environment import Source
from kinlore.config.resolve import check, resolve
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms.trainer import AgentConfig, trainer_class
from kinlore.learn.backend import for_learning
from kinlore.learn.device import CPU
from kinlore.units.runners.probe import probe

SOURCE = Source(folders=(str(Path(__file__).parent),))


def recipe_for(settings: Settings) -> EnvRecipe:
    facts = probe(check(settings), SOURCE).facts
    return EnvRecipe(resolve(settings, facts), SOURCE, facts, replays=True)


class Loop:
    def __init__(self, settings: Settings, agents: int = 1, fused: bool = True) -> None:
        self.recipe = recipe = recipe_for({"learner.device": "cpu"} | settings)
        self.learner, self.agents = recipe.settings.learner, agents
        configs = [
            AgentConfig(
                seed=recipe.settings.seed + n, hyperparameters=self.learner.hyperparameters()
            )
            for n in range(agents)
        ]
        env = open_batch(recipe, agents * self.learner.num_envs)
        backend = for_learning(recipe, agents) if fused else CPU
        self.trainer = trainer_class(recipe, backend)(env, configs, backend)

    def work(self) -> int:
        self.trainer.learn_once(self.learner.rollout_size)
        return self.agents * self.learner.rollout_size

    def act(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        memories = np.zeros((1, len(observations), 0), np.float32)
        return self.trainer.network.act([observations[None]], None, memories, rng)[0][0, :, 0]


def warm_loop(settings: Settings) -> Loop:
    """A slot reads each layout of its pool once in a study. That is done before the clock."""
    loop = Loop(settings)
    if loop.recipe.facts.twin:
        for seed in loop.trainer.seeds:
            loop.trainer.env.twin.start(seed)
    return loop


class TwinAlone:
    """Random play, with resets, over a pool of layouts as in learning."""

    def __init__(self, settings: Settings, copies: int, layouts: int) -> None:
        self._env, self._rng = open_batch(recipe_for(settings), copies), np.random.default_rng(0)
        self._layouts = layouts
        for first in range(0, layouts, copies):
            self._env.reset(self._env.rows, first + self._env.rows)

    def work(self) -> int:
        env = self._env
        ended = env.rows[env.step(env.rows, self._rng.integers(7, size=(env.size, 1))).ended]
        if len(ended):
            env.reset(ended, self._rng.integers(self._layouts, size=len(ended)))
        return env.size

"""Defaults that follow from the spaces, or from other settings. docs/method.md has the reasons."""

from typing import Any

from kinlore.config.algorithms import ALGORITHMS
from kinlore.config.atari import is_atari
from kinlore.config.environment import EnvFacts
from kinlore.config.settings import Hyperparameters, Settings

PLAIN_PPO = {"population.size": 1, "population.selection": False, "corpus.enabled": False}

_GRIDS = {
    "env_steps": 10_000_000,
    "learner.num_envs": 64,
    "learner.rollout_steps": 32,
    "learner.epochs": 1,
    "learner.minibatch_size": 512,
    "learner.lr": 2e-3,
    "learner.scale_rewards": False,
    "learner.network.activation": "relu",
    "learner.network.shared": True,
}
_IMAGES = {
    "learner.rollout_steps": 32,
    "learner.epochs": 3,
    "learner.minibatch_size": 128,
    "learner.lr": 5e-4,
    "learner.network.hidden": [256],
    "learner.network.activation": "relu",
    "learner.network.shared": True,
}
_ATARI = {
    "env_steps": 10_000_000,
    "learner.lr": 3e-4,
    "learner.clip_rewards": True,
    "learner.scale_rewards": False,
}
_CONTINUOUS_ACTIONS = {"learner.entropy_coef": 0.0, "learner.gamma": 0.98}

_GRADIENT_STEPS_PER_GENERATION = 160
_MOST_GENERATIONS = 200
# With nothing to select or share, a ranking only keeps the best checkpoint, so a few will do.
_LONE_AGENT_FACTOR, _LONE_AGENT_GENERATIONS = 10, 5
_ATARI_STEPS_PER_GENERATION = 32_000  # Or ranking on its long episodes would outweigh learning.
_SCOUT_STEPS_PER_GENERATION, _MOST_SCOUTING_GENERATIONS = 2500, 50


def for_environment(facts: EnvFacts, algorithm: object = None) -> dict[str, Any]:
    """Return dotted settings that suit these spaces."""
    defaults: dict[str, Any] = {}
    if facts.has("image"):
        defaults |= _IMAGES
    elif facts.has("grid"):
        defaults |= _GRIDS
    if facts.atari:
        defaults |= _ATARI
    if facts.action.continuous:
        defaults |= _CONTINUOUS_ACTIONS
    defaults |= ALGORITHMS.get(str(algorithm), ALGORITHMS["ppo"]).defaults
    if facts.episode_limit:
        defaults["max_episode_steps"] = facts.episode_limit
    return defaults


def from_other_settings(settings: Settings) -> dict[str, Any]:
    """Return the dotted defaults that depend on the budget or on a starting value."""
    learner = settings.learner
    agent_steps = _GRADIENT_STEPS_PER_GENERATION * learner.minibatch_size / learner.epochs
    if learner.traits.single_step:
        agent_steps = _GRADIENT_STEPS_PER_GENERATION * learner.rollout_size
    agent_steps, most = max(agent_steps, learner.rollout_size), _MOST_GENERATIONS
    if settings.only_scouts:
        agent_steps, most = _SCOUT_STEPS_PER_GENERATION, _MOST_SCOUTING_GENERATIONS
    elif is_atari(settings):
        agent_steps = max(agent_steps, _ATARI_STEPS_PER_GENERATION)
    generation_steps = agent_steps * settings.population.size
    count = settings.env_steps / generation_steps
    if settings.population.size == 1 and not settings.corpus.enabled:
        count = max(count / _LONE_AGENT_FACTOR, min(count, _LONE_AGENT_GENERATIONS))
    generations = min(max(round(count), 1), most)

    def around(value: float, factor: float, most: float) -> Any:
        if value == 0:
            return "fixed"
        return {
            "range": [float(f"{end:.4g}") for end in (value / factor, min(value * factor, most))]
        }

    mutate: dict[str, Any] = dict.fromkeys(Hyperparameters.model_fields, "fixed") | {
        "lr": around(learner.lr, 30, most=10),
        "clip_range": around(learner.clip_range, 2, most=10),
        "entropy_coef": around(learner.entropy_coef, 5, most=100),
        "imitation_coef": around(learner.imitation_coef, 4, most=100),
    }
    return {"population.generations": generations} | {
        f"population.mutate.{name}": rule for name, rule in mutate.items()
    }

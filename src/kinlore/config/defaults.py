"""Defaults that follow from the spaces, or from other settings. docs/method.md has the reasons."""

from collections.abc import Mapping
from typing import Any

from kinlore.config import sac
from kinlore.config.algorithms import ALGORITHMS
from kinlore.config.atari import is_atari
from kinlore.config.environment import EnvFacts, Trial
from kinlore.config.settings import Hyperparameters, Settings

PLAIN_PPO = {"population.size": 1, "population.selection": False, "corpus.enabled": False}

_GRIDS = {
    "env_steps": 10_000_000,
    "learner.num_envs": 64,
    "learner.rollout_steps": 32,
    "learner.epochs": 1,
    "learner.minibatch_size": 512,
    "learner.lr": 4e-3,
    "learner.lr_schedule": "linear",
    "learner.entropy_coef": 0.04,  # Imitation alone would leave too little chance to get unstuck.
    "learner.weight_decay": 0.15,  # Or it learns the corpus by heart, and then loops elsewhere.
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


# These follow a trial, and are for observations with no image or grid in them.
_DENSE = {"corpus.scout_share": 0.0, "corpus.recent": 0}
_VECTOR_PPO = {"learner.lr_schedule": "linear"}
_BODIES = {"learner.num_envs": 32, "learner.lr": 5e-4}
_SPARSE_BOX_ACTIONS = {"learner.noise_correlation": 0.9}
_MEMORY = {"learner.network.memory": 64}
_FEWEST_JOINTS = 3
_BUDGETS = ((9, 10_000_000), (_FEWEST_JOINTS, 2_000_000), (0, 1_000_000))  # By Box actions.
_MOST_CALLS, _LEAST_BUDGET = 3_000_000_000, 50_000
# Each of these means nothing to a single agent.
_OF_SEVERAL = ("population.mutate", "population.replace_fraction", "population.group_size")
_OF_PPO = (
    *(f"learner.{key}" for key in ("clip_", "entropy_coef", "value_coef", "gae_", "target_kl")),
    *(f"learner.{key}" for key in ("log_std", "novelty", "precision", "imitation")),
    *(f"learner.network.{key}" for key in ("activation", "encoder", "memory", "shared")),
)

_GRADIENT_STEPS_PER_GENERATION = 160
_MOST_GENERATIONS, _MOST_STRETCH = 200, 4
# With nothing to select or share, a ranking only keeps the best checkpoint, so a few will do.
_LONE_AGENT_FACTOR, _LONE_AGENT_GENERATIONS = 10, 5
_LONE_SCORED_EPISODES, _LONE_OVERHEAD, _POINTS_OF_A_CURVE = 12, 0.2, 10
_LONE_STEPS_PER_GENERATION = 20_000  # At least, for an agent that imitates.
_ATARI_STEPS_PER_GENERATION = 32_000  # Or ranking on its long episodes would outweigh learning.
_SCOUT_STEPS_PER_GENERATION, _MOST_SCOUTING_GENERATIONS = 2500, 50


def is_tried(settings: Settings, facts: EnvFacts) -> bool:
    """Whether a trial could change any default."""
    return not (settings.designs or facts.atari or facts.minigrid)


def for_environment(facts: EnvFacts, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return dotted settings that suit these spaces and their trial, beside those given."""
    defaults: dict[str, Any] = {"learner.algorithm": _algorithm(facts, given)}
    algorithm = given.get("learner.algorithm", defaults["learner.algorithm"])
    if facts.has("image"):
        defaults |= _IMAGES
    elif facts.has("grid"):
        defaults |= _GRIDS
    if (facts.trial or facts.has("grid")) and not (facts.has("image") or _needs_several(given)):
        defaults["population.size"] = 1  # A population would divide the steps.
    if facts.atari:
        defaults |= _ATARI
    if facts.action.continuous:
        defaults |= _CONTINUOUS_ACTIONS
    if facts.trial:
        defaults["env_steps"] = _budget(facts, facts.trial)
    if facts.trial and not facts.has("image"):
        defaults |= _DENSE if facts.trial.dense else {}
        defaults |= _for_vector_ppo(facts, facts.trial) if algorithm == "ppo" else {}
    traits = ALGORITHMS.get(str(algorithm), ALGORITHMS["ppo"])
    defaults |= traits.defaults
    if traits.off_policy:
        defaults.pop("corpus.recent", None)  # It follows the population's size instead.
        defaults |= sac.for_environment(facts, defaults.get("env_steps"))
    if facts.episode_limit:
        defaults["max_episode_steps"] = facts.episode_limit
    return defaults


def _algorithm(facts: EnvFacts, given: Mapping[str, Any]) -> str:
    """Hindsight finds goals that PPO would never see, unless the user's settings are for PPO."""
    suits = facts.trial and facts.action.continuous and sac.goal_parts(facts)
    has_pictures = facts.has("image") or facts.has("grid")
    is_ppos = given.get("plain_ppo") or any(key.startswith(_OF_PPO) for key in given)
    return "sac" if suits and not (has_pictures or is_ppos) else "ppo"


def _needs_several(given: Mapping[str, Any]) -> bool:
    apart = False in (given.get("population.merge"), given.get("corpus.share"))
    return apart or any(key.startswith(_OF_SEVERAL) for key in given)


def _joints(facts: EnvFacts) -> int:
    return facts.action.width if facts.action.continuous else 0


def _budget(facts: EnvFacts, trial: Trial) -> int:
    """Return the steps that such a task needs, or a round number fewer if they are costly."""
    needed = next(steps for joints, steps in _BUDGETS if _joints(facts) >= joints)
    affordable = max(_MOST_CALLS // max(trial.calls_per_step, 1), _LEAST_BUDGET)
    unit: int = 10 ** (len(str(affordable)) - 1)
    return min(needed, max(n * unit for n in (1, 2, 5) if n * unit <= affordable))


def _for_vector_ppo(facts: EnvFacts, trial: Trial) -> dict[str, Any]:
    defaults: dict[str, Any] = dict(_VECTOR_PPO)
    # The horizon, 1 / (1 - gamma), is a share of the longest episode.
    limit = facts.episode_limit or 200
    if not facts.action.continuous:
        horizon = min(max(limit / 2, 100), 500)
        defaults["learner.gae_lambda"] = 0.97 if horizon > 100 else 0.95
    elif trial.dense:  # With a longer one, a body learns to stand still rather than risk a fall.
        horizon = min(max(limit / 5, 20), 100)
    else:
        horizon = min(max(limit / 5, 50), 200)
        defaults |= _SPARSE_BOX_ACTIONS
    defaults["learner.gamma"] = round(1 - 1 / horizon, 3)
    defaults |= _BODIES if _joints(facts) >= _FEWEST_JOINTS else {}
    return defaults | (_MEMORY if trial.hides_state else {})


def from_other_settings(settings: Settings, facts: EnvFacts) -> dict[str, Any]:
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
    elif facts.has("grid"):  # A ranking lasts as long as its longest episode.
        whole_episodes = learner.num_envs * settings.max_episode_steps
        agent_steps = min(max(agent_steps, whole_episodes), _MOST_STRETCH * agent_steps)
    workers = settings.corpus.scouts if settings.only_scouts else settings.population.size
    generation_steps = agent_steps * workers
    count = settings.env_steps / generation_steps
    if settings.population.size == 1 and not settings.only_scouts:
        count = _lone_generations(settings, count)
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
    chosen = {f"population.mutate.{name}": rule for name, rule in mutate.items()}
    chosen["population.generations"] = generations
    return chosen | (sac.from_other_settings(settings) if learner.traits.off_policy else {})


def _lone_generations(settings: Settings, usual: float) -> float:
    corpus, steps = settings.corpus, settings.env_steps
    count = usual / _LONE_AGENT_FACTOR
    if corpus.enabled and (corpus.scout_share or corpus.recent):
        count = min(usual, steps / _LONE_STEPS_PER_GENERATION)
    elif settings.stop_at is None:
        # Each generation replays the open episodes, half played on average, and scores some more.
        episodes = settings.learner.num_envs / 2 + _LONE_SCORED_EPISODES
        affordable = _LONE_OVERHEAD * steps / (episodes * settings.max_episode_steps)
        count = min(count, max(affordable, _POINTS_OF_A_CURVE))
    return max(count, min(usual, _LONE_AGENT_GENERATIONS))

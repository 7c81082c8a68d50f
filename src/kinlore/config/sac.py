"""What SAC can learn, its defaults, and the size of its replay buffer. See docs/sac.md."""

import math
from typing import Any

import numpy as np

from kinlore.base.errors import InputError
from kinlore.base.sizes import MB
from kinlore.config.environment import EnvFacts, Part
from kinlore.config.settings import Learner, Settings

LARGEST_STORED = 1e30  # As float32 in a replay buffer.

_DEFAULTS = {
    "population.merge": False,
    "learner.num_envs": 4,
    "learner.rollout_steps": 64,
    "learner.epochs": 64,
    "learner.minibatch_size": 128,
    "learner.max_grad_norm": 10.0,
    "learner.gamma": 0.99,
    "learner.lr": 1.5e-3,
    "learner.lr_schedule": "linear",
    "learner.network.activation": "relu",
}
# Hindsight looks ahead within one copy's rollout, and a goal is seldom far off.
_GOALS = {"learner.num_envs": 1, "learner.rollout_steps": 200, "learner.gamma": 0.95}
_ENV_STEPS = 300_000
_STEPS_PER_GENERATION, _FEWEST_GENERATIONS, _MOST_GENERATIONS = 40_000, 3, 200
_RANDOM_SHARE, _MOST_RANDOM_STEPS = 0.05, 5000
_UNUSED = ("clip_range", "entropy_coef", "imitation_coef")
_SAMPLES_AT_ONCE = 32  # What the widest CPUs hold in a vector of the kernels.


def for_environment(facts: EnvFacts, usual_steps: int | None) -> dict[str, Any]:
    """`usual_steps` is PPO's budget, which is small where a step is costly."""
    actions, has_goals = facts.action.width, bool(goal_parts(facts))
    width = 256 if actions > 12 else 128 if actions > 4 or has_goals else 64
    steps = min(_ENV_STEPS, usual_steps or _ENV_STEPS)
    sized = {"env_steps": steps, "learner.network.hidden": [width, width]}
    return _DEFAULTS | sized | (_GOALS if has_goals else {})


def from_other_settings(settings: Settings) -> dict[str, Any]:
    steps = settings.env_steps / settings.population.size
    generations = max(round(steps / _STEPS_PER_GENERATION), _FEWEST_GENERATIONS)
    generations = min(generations, int(steps / settings.learner.rollout_size), _MOST_GENERATIONS)
    chosen = {
        "learner.sac.random_steps": min(round(_RANDOM_SHARE * steps), _MOST_RANDOM_STEPS),
        **{f"population.mutate.{name}": "fixed" for name in _UNUSED},
    }
    if not settings.only_scouts:
        chosen["population.generations"] = max(generations, 1)
    if settings.population.size == 1:  # A lone agent's own episodes are in its buffer already.
        chosen["corpus.recent"] = 0
    return chosen


def check_suits(settings: Settings, facts: EnvFacts) -> None:
    """Raise InputError if SAC cannot learn in this study."""
    learner, shape = settings.learner, settings.learner.network
    reasons = {
        f"needs a Box of actions, and {settings.env} has {facts.action.space} ones": (
            not facts.action.continuous
        ),
        "keeps no pictures in its replay buffer": facts.has("image") or facts.has("grid"),
        "takes no learner.network.encoder": shape.encoder,
        "has no learner.network.memory": shape.memory,
        "has no learner.novelty": learner.novelty.enabled,
        f"has ReLU layers, not {shape.activation}": shape.activation != "relu",
        f"computes in float32, not {learner.precision}": learner.precision.endswith("16"),
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        raise InputError(f"SAC {reason}. With learner.algorithm: ppo, there is no such limit.")
    if buffer_rows(learner, facts) < 2 * learner.rollout_size:
        raise InputError(
            f"SAC's replay buffer holds {buffer_rows(learner, facts):,} steps of "
            f"{row_bytes(facts):,} bytes, and must hold two rollouts of {learner.rollout_size:,}. "
            "Raise learner.sac.buffer_steps or buffer_megabytes, or lower learner.rollout_steps."
        )


def goal_parts(facts: EnvFacts) -> tuple[int, int] | None:
    """Return which parts of an observation are the achieved and the desired goal."""
    index = {part.path: index for index, part in enumerate(facts.parts)}
    achieved, desired = index.get(("achieved_goal",)), index.get(("desired_goal",))
    if achieved is None or desired is None:
        return None
    first, second = facts.parts[achieved], facts.parts[desired]
    alike = first.shape == second.shape and first.kind == second.kind != "text"
    alike &= first.kind != "discrete" or (first.low, first.high) == (second.low, second.high)
    return (achieved, desired) if alike else None


def minibatch_size(learner: Learner) -> int:
    return learner.minibatch_size + -learner.minibatch_size % _SAMPLES_AT_ONCE


def stored_dtype(part: Part) -> str:
    """A goal stays exactly as it was given, since its reward may hang on equality."""
    if part.kind == "discrete":
        return "int64"
    is_goal = part.path in (("achieved_goal",), ("desired_goal",))
    return part.kept_as if is_goal and part.kept_as else "float32"


def buffer_columns(facts: EnvFacts) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Return the type of each array of a replay buffer, and the shape of its rows."""
    seen = {f"seen/{n}": (stored_dtype(part), (part.width,)) for n, part in enumerate(facts.parts)}
    return seen | {
        "actions": ("float32", (facts.action.width,)),
        "rewards": ("float32", ()),
        "terminated": ("bool", ()),
        "ahead": ("int32", ()),
    }


def row_bytes(facts: EnvFacts) -> int:
    return sum(np.zeros(shape, dtype).nbytes for dtype, shape in buffer_columns(facts).values())


def buffer_bytes(learner: Learner, facts: EnvFacts, steps: float = math.inf) -> int:
    """Return the most that so many steps can fill. Each may be a whole episode, of two rows."""
    rows = min(buffer_rows(learner, facts), 2 * steps) if learner.traits.off_policy else 0
    return int(rows * row_bytes(facts))


def buffer_rows(learner: Learner, facts: EnvFacts) -> int:
    return min(learner.sac.buffer_steps, int(learner.sac.buffer_megabytes * MB / row_bytes(facts)))

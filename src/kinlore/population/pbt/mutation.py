"""Change a child's hyperparameters a little, within their bounds."""

import math
from collections.abc import Mapping

import numpy as np

from kinlore.config.settings import Choices, Hyperparameters, Mutation, Range

_FACTORS = (0.8, 1.25)
_RATE_FACTORS = (1 / 2.5, 1 / 1.5, 1.5, 2.5)  # A rate can be wrong by orders of magnitude.
_NEAR_ONE = ("gamma", "gae_lambda")  # What matters in these is their distance from 1.
# Of an update of at least 16 gradient steps. Until PPO's clip acts, it grows with the rate squared.
_TOO_LITTLE_KL, _USUAL_KL, _MOST_RAISE = 1e-3, 8e-3, 10
_MANY_STEPS, _FEWEST_STEPS = 16, 4  # With fewer, most of the change comes after it is measured.


def mutate(
    parent: Hyperparameters, rules: Mapping[str, Mutation], rng: np.random.Generator
) -> Hyperparameters:
    values = parent.plain()
    for name in values:
        rule = rules.get(name)
        if isinstance(rule, Choices):
            values[name] = rule.choices[rng.integers(len(rule.choices))]
        elif isinstance(rule, Range):
            values[name] = _nudge(values[name], rule, name, rng)
    return Hyperparameters(**values)


def with_rate(
    given: Hyperparameters, rules: Mapping[str, Mutation], rate: float
) -> Hyperparameters:
    if not isinstance(rule := rules.get("lr"), Range):
        return given
    low, high = rule.range
    return given.model_copy(update={"lr": min(max(float(f"{rate:.6g}"), low), high)})


def with_useful_rate(
    given: Hyperparameters, rules: Mapping[str, Mutation], kl: float, gradient_steps: int
) -> Hyperparameters:
    """Raise a rate under which the policy hardly moves. Scores would take long to show that."""
    kl *= max(1, _MANY_STEPS / gradient_steps)
    if gradient_steps < _FEWEST_STEPS or not 0 < kl < _TOO_LITTLE_KL:
        return given
    return with_rate(given, rules, given.lr * min(math.sqrt(_USUAL_KL / kl), _MOST_RAISE))


def _nudge(value: float, rule: Range, name: str, rng: np.random.Generator) -> float:
    low, high = rule.range
    factors = _RATE_FACTORS if name == "lr" else _FACTORS
    factor = factors[rng.integers(len(factors))]
    moved = 1 - (1 - value) * factor if name in _NEAR_ONE else value * factor
    if moved == value:  # Scaling cannot move it from 0, or from 1.
        moved = rng.uniform(low, high)
    return min(max(float(f"{moved:.6g}"), low), high)

"""Change a child's hyperparameters a little, within their bounds."""

from collections.abc import Mapping

import numpy as np

from kinlore.config.settings import Choices, Hyperparameters, Mutation, Range

_FACTORS = (0.8, 1.25)
_NEAR_ONE = ("gamma", "gae_lambda")  # What matters in these is their distance from 1.


def mutate(
    parent: Hyperparameters, rules: Mapping[str, Mutation], rng: np.random.Generator
) -> Hyperparameters:
    values = parent.plain()
    for name in values:
        rule = rules.get(name)
        if isinstance(rule, Choices):
            values[name] = rule.choices[rng.integers(len(rule.choices))]
        elif isinstance(rule, Range):
            values[name] = _nudge(values[name], rule, name in _NEAR_ONE, rng)
    return Hyperparameters(**values)


def _nudge(value: float, rule: Range, near_one: bool, rng: np.random.Generator) -> float:
    low, high = rule.range
    factor = _FACTORS[rng.integers(len(_FACTORS))]
    moved = 1 - (1 - value) * factor if near_one else value * factor
    if moved == value:  # Scaling cannot move it from 0, or from 1.
        moved = rng.uniform(low, high)
    return min(max(float(f"{moved:.6g}"), low), high)

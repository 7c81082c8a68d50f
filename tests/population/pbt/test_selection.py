import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kinlore.config.settings import Hyperparameters, Population
from kinlore.population.pbt.mutation import mutate
from kinlore.population.pbt.selection import (
    Birth,
    Candidate,
    first_generation,
    fitness,
    next_generation,
)

RULES = {
    "lr": {"range": [1e-4, 2e-3]},
    "gamma": {"range": [0.9, 1]},
    "entropy_coef": {"range": [0, 0.02]},
    "clip_range": {"choices": [0.1, 0.3]},
    "value_coef": "fixed",
}
START = Hyperparameters(entropy_coef=0)


def test_ten_thousand_mutations_keep_types_and_bounds():
    rules, rng, history = Population(mutate=RULES).mutate, np.random.default_rng(0), [START]
    for _ in range(10_000):
        history.append(mutate(history[-1], rules, rng))
    seen = {
        name: {getattr(each, name) for each in history[1:]} for name in Hyperparameters.model_fields
    }
    assert all(type(value) is float for values in seen.values() for value in values)
    for name in ("lr", "gamma", "entropy_coef"):
        low, high = RULES[name]["range"]
        assert low <= min(seen[name]) < max(seen[name]) <= high
    assert (seen["clip_range"], seen["value_coef"], seen["gae_lambda"]) == (
        {0.1, 0.3},
        {0.5},
        {0.95},
    )


def test_the_first_agent_has_the_settings_exactly():
    births = first_generation(Birth(9, START), Population(mutate=RULES), np.random.default_rng(0))
    assert [birth.hyperparameters == START for birth in births] == [True, False, False, False]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.floats(0, 0.99), st.booleans())
def test_the_best_survives_and_only_the_worst_are_replaced(scores, fraction, selection):
    living = [Candidate(index, (score,), START) for index, score in enumerate(scores)]
    best = max(living, key=lambda agent: agent.fitness)
    settings = Population(
        size=len(scores), replace_fraction=fraction, selection=selection, mutate=RULES
    )
    births = next_generation(living, best, settings, np.random.default_rng(0))
    replaced = [place for place, birth in enumerate(births) if birth.parent != place]
    kept = set(range(len(scores))) - set(replaced)
    assert births[best.id] == Birth(best.id, START)
    assert bool(replaced) == (selection and fraction > 0 and len(scores) > 1)
    for place in replaced:
        assert births[place].parent in kept
        assert scores[place] <= min(scores[other] for other in kept)


def test_the_replaced_fraction_is_a_setting():
    living = [Candidate(index, (index,), START) for index in range(8)]
    births = next_generation(
        living, living[7], Population(replace_fraction=0.5), np.random.default_rng(0)
    )
    assert [birth.parent != place for place, birth in enumerate(births)] == [True] * 4 + [False] * 4


def test_the_metric_ranks_and_the_return_breaks_ties():
    shortest = Population(metric="length", minimize=True)
    ranks = [
        fitness(scores, shortest)
        for scores in (
            {"return": 9},
            {"length": 5, "return": 2},
            {"length": 3, "return": 0},
            {"length": 3, "return": 1},
        )
    ]
    assert ranks == sorted(set(ranks))

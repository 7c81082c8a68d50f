import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinlore.population.statistics import (
    crossed_interval,
    difference_interval,
    mean_interval,
    paired_interval,
    rate_interval,
    score_interval,
)

TRIALS = 400
RETURNS = {
    "normal": (lambda rng, n: rng.normal(size=n), 0),
    "uniform": (lambda rng, n: rng.random(n), 0.5),
    "exponential": (lambda rng, n: rng.exponential(size=n), 1),
    "capped": (lambda rng, n: np.minimum(rng.exponential(size=n), 2), 1 - math.exp(-2)),
    "log-normal": (lambda rng, n: -rng.lognormal(size=n), -math.exp(0.5)),
}


def coverage(interval, draw, truth, n):
    rng = np.random.default_rng(n)
    found = [interval(draw(rng, n)) for _ in range(TRIALS)]
    return np.mean([low <= truth <= high for low, high in filter(None, found)])


@pytest.mark.parametrize("n", [2, 3, 5, 10, 100])
@pytest.mark.parametrize("shape", RETURNS)
def test_an_interval_for_a_mean_covers(shape, n):
    # Two standard errors under 95%, or under the 92% that the docs give for the hardest cases.
    least = 0.893 if n == 2 or (shape == "log-normal" and n <= 10) else 0.928
    assert coverage(mean_interval, *RETURNS[shape], n) >= least


@pytest.mark.parametrize("n", [2, 3, 10, 100])
def test_intervals_for_rates_and_two_valued_returns_miss_at_most_one_time_in_twenty(n):
    rates = [rate_interval([1] * k + [0] * (n - k)) for k in range(n + 1)]
    means = [mean_interval([30] * k + [-70] * (n - k)) for k in range(n + 1)]
    for p in np.linspace(0.001, 0.999, 200):
        chances = [math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)]
        for intervals, truth in ((rates, p), (means, 100 * p - 70)):
            missed = [each is not None and not each[0] <= truth <= each[1] for each in intervals]
            assert np.dot(chances, missed) <= 0.05


@pytest.mark.parametrize("n", [2, 3, 10])
def test_a_rate_over_seeds_allows_for_a_seed_that_fails(n):
    def draw(rng, n):
        return (rng.random(n) < 0.8) * rng.uniform(0.9, 1, n)

    assert coverage(rate_interval, draw, 0.76, n) >= 0.95


@pytest.mark.parametrize(
    ("successes", "n", "expected"),
    [(0, 10, (0, 0.3085)), (5, 10, (0.1871, 0.8129)), (100, 100, (0.9638, 1))],
)
def test_a_rate_gets_the_clopper_pearson_interval(successes, n, expected):
    values = [1.0] * successes + [0.0] * (n - successes)
    assert score_interval("success", values) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("n", "others"), [(2, 2), (3, 10), (10, 10)])
def test_an_interval_for_the_gap_between_two_groups_covers(n, others):
    def interval(samples):
        return difference_interval(*(x for s in samples for x in (s.mean(), mean_interval(s))))

    def draw(rng, n):
        return 5 * rng.exponential(size=n), rng.normal(size=others)

    assert coverage(interval, draw, 5, n) >= (0.893 if n == 2 else 0.928)


@pytest.mark.parametrize(("wins", "losses"), [(0.03, 0), (0.3, 0.1), (0.05, 0.9)])
def test_a_paired_interval_for_success_covers_even_if_the_sample_is_all_ties(wins, losses):
    def draw(rng, n):
        return rng.choice([1.0, -1.0, 0.0], n, p=[wins, losses, 1 - wins - losses])

    assert paired_interval("success", [0.0] * 30) is not None
    assert coverage(lambda d: paired_interval("success", d), draw, wins - losses, 30) >= 0.95


def test_an_interval_for_seeds_that_share_their_episodes_allows_for_the_episodes():
    def draw(rng, n):
        return 0.01 * rng.normal(size=(n, 1)) + rng.normal(size=20)

    def interval(table):
        by_seed, by_episode = (mean_interval(table.mean(axis)) for axis in (1, 0))
        return crossed_interval("return", table.mean(), by_seed, by_episode)

    assert coverage(interval, draw, 0, 5) >= 0.928


def test_many_values_get_little_more_than_the_normal_interval():
    values = np.random.default_rng(0).normal(size=10_000)
    low, high = mean_interval(values)
    assert 1 <= (high - low) / (2 * 1.96 * values.std() / 100) < 1.02


def test_one_value_and_equal_returns_get_no_interval():
    assert score_interval("return", [48.9]) is score_interval("success", [1.0]) is None
    assert mean_interval([500.0] * 100) is mean_interval([0.1 + 0.2, 0.3]) is None


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_an_interval_is_finite_and_holds_its_mean(values):
    if interval := mean_interval(values):
        assert -math.inf < interval[0] < np.mean(values) < interval[1] < math.inf


@given(st.lists(st.floats(0, 1), min_size=2))
def test_an_interval_for_a_rate_stays_between_0_and_1(values):
    low, high = rate_interval(values)
    assert 0 <= low <= np.mean(values) <= high <= 1

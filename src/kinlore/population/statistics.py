"""95% confidence intervals for means and for rates. `docs/method.md` gives their coverage."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from kinlore.base.tensors import Array

Interval = tuple[float, float]

_TAIL = 0.025
_GRID = 4096


def score_interval(metric: str, values: Sequence[float]) -> Interval | None:
    is_rate = metric == "success" and all(0 <= value <= 1 for value in values)
    return rate_interval(values) if is_rate else mean_interval(values)


def paired_interval(metric: str, differences: Sequence[float]) -> Interval | None:
    """For the mean difference between two scores of the same episodes."""
    if metric != "success" or not all(-1 <= value <= 1 for value in differences):
        return mean_interval(differences)
    interval = rate_interval([(value + 1) / 2 for value in differences])
    return interval and (2 * interval[0] - 1, 2 * interval[1] - 1)


def difference_interval(
    mean: float, interval: Interval | None, other_mean: float, other: Interval | None
) -> Interval | None:
    """For `mean - other_mean`, of independent samples: their margins add in quadrature."""
    if interval is None or other is None:
        return None
    return (
        mean - other_mean - math.hypot(mean - interval[0], other[1] - other_mean),
        mean - other_mean + math.hypot(interval[1] - mean, other_mean - other[0]),
    )


def crossed_interval(
    metric: str, mean: float, by_row: Interval | None, by_column: Interval | None
) -> Interval | None:
    """For the mean of a table whose rows and columns are both samples."""
    if by_row is None or by_column is None:
        return by_row or by_column
    low = mean - math.hypot(mean - by_row[0], mean - by_column[0])
    high = mean + math.hypot(by_row[1] - mean, by_column[1] - mean)
    if metric != "success":
        return low, high
    return max(low, 0.0 if min(by_row[0], by_column[0]) >= 0 else -1.0), min(high, 1.0)


def with_zero_success(records: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    """Return each metric's values. Many environments mention success only when it happens."""
    return {
        name: [record.get(name, 0.0) for record in records if name in record or name == "success"]
        for name in dict.fromkeys(name for record in records for name in record)
    }


def rate_interval(values: Sequence[float]) -> Interval | None:
    """For values from 0 to 1. If each is 0 or 1, this is the Clopper-Pearson interval."""
    samples = np.asarray(values, float)
    if len(samples) < 2:
        return None
    return 1 - _upper_bound(1 - samples, 1.0), _upper_bound(samples, 1.0)


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's interval, widened where the sample may have missed a long tail.

    Values that are all equal get none: they do not show how far off an unlucky one would be.
    """
    samples = np.asarray(values, float)
    if len(samples) < 2 or not np.isfinite(samples).all():
        return None
    mean, least, most = float(samples.mean()), float(samples.min()), float(samples.max())
    if math.isclose(least, most, rel_tol=1e-12):
        return None
    margin = _student_quantile(len(samples) - 1) * float(samples.std(ddof=1)) / len(samples) ** 0.5
    # How far past the extreme value the next may lie, as a multiple of that one's distance from
    # the mean. The numbers were chosen by simulating exponential and log-normal returns.
    reach = 10 / (len(samples) - 1.5)
    return (
        min(mean - margin, -_upper_bound(-samples, reach * (mean - least) - least)),
        max(mean + margin, _upper_bound(samples, most + reach * (most - mean))),
    )


def _upper_bound(samples: Array, ceiling: float) -> float:
    """Gaffke's bound: a quantile of the randomly weighted mean of the samples and the ceiling.

    That mean is taken to have a beta distribution, which is exact for two values.
    """
    floor = float(samples.min())
    if floor >= ceiling:
        return ceiling
    points = np.append((samples - floor) / (ceiling - floor), 1.0)
    mean, variance = points.mean(), points.var() / (len(points) + 1)
    size, reach = mean * (1 - mean) / variance - 1, 16 * math.sqrt(variance)
    edges = np.linspace(max(0, mean - reach), min(1, mean + reach), _GRID + 1)
    x = (edges[1:] + edges[:-1]) / 2
    log_density = (size * mean - 1) * np.log(x) + (size * (1 - mean) - 1) * np.log1p(-x)
    return floor + (ceiling - floor) * _upper_quantile(edges, log_density)


@cache
def _student_quantile(freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the angle's density is cos(angle) ** (freedom - 1)."""
    widest = min(math.pi / 2, 8 / math.sqrt(freedom))
    edges = np.linspace(-widest, widest, _GRID + 1)
    log_density = (freedom - 1) * np.log(np.cos((edges[1:] + edges[:-1]) / 2))
    return math.sqrt(freedom) * math.tan(_upper_quantile(edges, log_density))


def _upper_quantile(edges: Array, log_density: Array) -> float:
    below = np.append(0, np.cumsum(np.exp(log_density - log_density.max())))
    return float(np.interp((1 - _TAIL) * below[-1], below, edges))

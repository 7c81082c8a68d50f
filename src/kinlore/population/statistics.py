"""Means with their uncertainty."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.seeds import stream

_RESAMPLES = 2000


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float]:
    """Return a 95% percentile-bootstrap interval for the mean. The same values give the same."""
    samples, rng = np.asarray(values, float), stream("bootstrap")
    chunk = max(1, min(_RESAMPLES, 1_000_000 // len(samples)))
    means = [
        rng.choice(samples, (chunk, len(samples))).mean(axis=1) for _ in range(_RESAMPLES // chunk)
    ]
    low, high = np.percentile(np.concatenate(means), [2.5, 97.5])
    return float(low), float(high)

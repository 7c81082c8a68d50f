"""Online Bayesian probit regression, by assumed-density filtering."""

import math
from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array


def chances(moments: Array) -> Array:
    """Return the chances of a yes. The curve is within 0.02 of the normal distribution's."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.85 * moments[0] / np.sqrt(moments[1])))


class Probit:
    def __init__(self, variances: Sequence[float], noise: float, drift: float) -> None:
        """Each weight starts at 0. Each outcome adds `drift` to its variance."""
        self.weights, self._covariance = np.zeros(len(variances)), np.diag(variances)
        self._noise, self._drift = noise, drift

    def moments(self, features: Array) -> Array:
        """Return the mean and the variance of each row's sum, as [2, rows]."""
        variances = ((features @ self._covariance) * features).sum(axis=1) + self._noise
        return np.array([features @ self.weights, variances])

    def learn(self, features: Array, yes: bool) -> None:
        pulls = self._covariance @ features
        spread = math.sqrt(pulls @ features + self._noise) * (1 if yes else -1)
        margin = max(float(self.weights @ features) / spread, -4.0)  # No surprise undoes all.
        surprise = math.exp(-(margin**2) / 2) * math.sqrt(2 / math.pi) / math.erfc(-margin / 2**0.5)
        self.weights += pulls * (surprise / spread)
        self._covariance -= np.outer(pulls, pulls * (surprise * (surprise + margin) / spread**2))
        self._covariance.flat[:: len(pulls) + 1] += self._drift

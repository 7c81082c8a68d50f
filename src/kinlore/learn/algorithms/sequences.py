"""The sequences of steps that a recurrent network learns from."""

import numpy as np

from kinlore.base.tensors import Array

LONGEST_SEQUENCE = 64  # How far back a gradient reaches.


class Sequences:
    """Stretches of consecutive steps, which minibatches keep together."""

    def __init__(self, order: Array, firsts: Array) -> None:
        """`order` lists rows as they followed each other; `firsts` marks where episodes begin."""
        starts = np.flatnonzero(firsts)
        ages = np.arange(len(order)) - starts[np.cumsum(firsts) - 1]
        cuts = ages % LONGEST_SEQUENCE == 0
        self._pieces = np.split(order, np.flatnonzero(cuts)[1:])
        self._previous = np.empty_like(order)
        self._previous[order] = np.where(cuts, -1, np.roll(order, 1))

    def shuffled(self, rng: np.random.Generator) -> Array:
        return np.concatenate([self._pieces[n] for n in rng.permutation(len(self._pieces))])

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` rows or a few more, since a sequence is taken whole."""
        chosen = []
        while count > 0:
            chosen.append(self._pieces[rng.integers(len(self._pieces))])
            count -= len(chosen[-1])
        return np.concatenate(chosen)

    def firsts(self, rows: Array) -> Array:
        return np.concatenate([[True], self._previous[rows[1:]] != rows[:-1]])

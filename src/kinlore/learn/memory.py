"""An optional GRU, and the runs of consecutive steps that it learns from."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.base.tensors import Array
from kinlore.learn.layers import initialise

LONGEST_RUN = 64  # How far back a gradient reaches.


class Recall(NamedTuple):
    """What a batch of steps remembers."""

    memories: Array  # [steps, width]: the state before each step.
    firsts: Array | None = None  # Where false, a step goes on from the row before it instead.


class Memory(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.inputs = initialise(nn.Linear(features, width))
        self.gru = nn.GRU(width, width)
        with torch.no_grad():  # The update gate starts mostly shut, so that early cues last.
            self.gru.get_parameter("bias_hh_l0")[width : 2 * width] = 2.0

    def forward(self, features: Tensor, recall: Recall) -> Tensor:
        """Return the state after each step."""
        inputs, firsts = self.inputs(features).relu(), recall.firsts
        if firsts is None:
            return self.gru(inputs[None], torch.from_numpy(recall.memories)[None])[0][0]
        runs = np.cumsum(firsts) - 1
        times = np.arange(len(firsts)) - np.flatnonzero(firsts)[runs]
        places = torch.from_numpy(times), torch.from_numpy(runs)
        padded = inputs.new_zeros(times.max() + 1, runs[-1] + 1, inputs.shape[1])
        starts = torch.from_numpy(recall.memories[firsts])[None]
        return self.gru(padded.index_put(places, inputs), starts)[0][places]


class Runs:
    """Stretches of consecutive steps, which minibatches keep together."""

    def __init__(self, order: Array, firsts: Array) -> None:
        """`order` lists rows as they followed each other; `firsts` marks where episodes begin."""
        starts = np.flatnonzero(firsts)
        ages = np.arange(len(order)) - starts[np.cumsum(firsts) - 1]
        cuts = ages % LONGEST_RUN == 0
        self._runs = np.split(order, np.flatnonzero(cuts)[1:])
        self._previous = np.empty_like(order)
        self._previous[order] = np.where(cuts, -1, np.roll(order, 1))

    def shuffled(self, rng: np.random.Generator) -> Array:
        return np.concatenate([self._runs[index] for index in rng.permutation(len(self._runs))])

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Return `count` rows or a few more, since a run's end is what its start is kept for."""
        chosen = []
        while count > 0:
            chosen.append(self._runs[rng.integers(len(self._runs))])
            count -= len(chosen[-1])
        return np.concatenate(chosen)

    def firsts(self, rows: Array) -> Array:
        return np.concatenate([[True], self._previous[rows[1:]] != rows[:-1]])

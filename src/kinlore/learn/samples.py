"""Steps to learn from, and minibatches of them."""

from dataclasses import dataclass

import numpy as np

from kinlore.base.tensors import Array
from kinlore.envs.codec import Observations
from kinlore.learn.memory import Recall, Runs


@dataclass(frozen=True, slots=True)
class Batch:
    observations: Observations
    masks: Array | None
    recall: Recall
    actions: Array
    returns: Array  # The value that each step turned out to have: [steps, the network's values].

    def followed_by(self, other: "Batch") -> "Batch":
        parts = zip(self.observations, other.observations, strict=True)
        return Batch(
            [np.concatenate(pair) for pair in parts],
            _join(self.masks, other.masks),
            Recall(
                np.concatenate([self.recall.memories, other.recall.memories]),
                _join(self.recall.firsts, other.recall.firsts),
            ),
            np.concatenate([self.actions, other.actions]),
            np.concatenate([self.returns, other.returns]),
        )


@dataclass(frozen=True, slots=True)
class Samples:
    steps: Batch
    runs: Runs | None  # Without memory, each step stands alone.

    def shuffled(self, rng: np.random.Generator) -> Array:
        return self.runs.shuffled(rng) if self.runs else rng.permutation(len(self.steps.actions))

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        if self.runs:
            return self.runs.sample(rng, count)
        return rng.integers(len(self.steps.actions), size=count)

    def take(self, rows: Array) -> Batch:
        steps = self.steps
        return Batch(
            [part.take(rows, axis=0) for part in steps.observations],
            None if steps.masks is None else steps.masks[rows],
            Recall(steps.recall.memories[rows], self.runs.firsts(rows) if self.runs else None),
            steps.actions[rows],
            steps.returns[rows],
        )


def _join(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else np.concatenate([first, second])

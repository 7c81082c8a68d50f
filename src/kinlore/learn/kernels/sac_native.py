"""SAC's update as machine code, and the working memory that it needs."""

import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from kinlore.base.native.loader import Library, load
from kinlore.base.native.records import Packed
from kinlore.base.tensors import Array
from kinlore.config.sac import minibatch_size
from kinlore.config.settings import Hyperparameters
from kinlore.envs.batch import EnvRecipe
from kinlore.learn.kernels.layout import aligned
from kinlore.learn.kernels.records import CHUNK, STRIDE, Adam
from kinlore.learn.kernels.sac_network import LOG_TEMPERATURE, SacNetwork, Weights
from kinlore.learn.kernels.sac_records import METRICS, QUANTILES, Batches, Dense, Update
from kinlore.learn.policy import diverged

SOURCE, NAMES = "kinlore.learn.kernels.source.sac_update", ("update",)


@functools.cache
def kernels(cpu: tuple[str, str] | None = None) -> Library:
    folder = Path(__file__).parent
    files = [*folder.glob("source/*.py"), *folder.glob("*records.py")]
    return load(SOURCE, NAMES, [*files, folder.with_name("constants.py")], cpu)


class FusedUpdate:
    """It serves every agent of a group, since their networks have the same shapes."""

    def __init__(self, recipe: EnvRecipe, like: SacNetwork) -> None:
        learner = recipe.settings.learner
        self._sac, self._samples = learner.sac, minibatch_size(learner)
        self._rows = like.features + like.action_width
        self._layers: list[Any] = [
            self._dense(own, like.depth) for own in (like.actor, like.critic)
        ]
        self._gradients = [np.zeros_like(own.values) for own in (like.actor, like.critic)]
        block = (self._rows + 3) * STRIDE  # A weight's gradient reads three rows past the last.
        half = block * -(-self._samples // CHUNK)
        sizes = self._rows, self._samples, learner.sac.critics * QUANTILES * self._samples
        self._memory = (block, half, *aligned(3, 2 * half), *(aligned(1, n)[0] for n in sizes))

    def __call__(self, network: SacNetwork, rates: Hyperparameters, batches: Batches) -> Array:
        """Take a step on each minibatch, and return the sums of METRICS."""
        sac, sums = self._sac, np.zeros(len(METRICS))
        shared = rates.lr, rates.max_grad_norm, rates.weight_decay
        optimisers = [
            Adam(*shared, len(g), g, w.values, w.mean, w.square, w.steps)
            for w, g in zip((network.actor, network.critic), self._gradients, strict=True)
        ]
        job = Packed(
            Update(  # type: ignore[call-arg]  # mypy cannot count what is unpacked.
                batches, self._samples, network.features, network.action_width, network.depth,
                *self._layers, sac.critics, round(sac.drop_fraction * sac.critics * QUANTILES),
                rates.gamma, sac.target_entropy * network.action_width,
                network.actor.starts[LOG_TEMPERATURE], *optimisers, network.target, sac.target_rate,
                sums, *self._memory,
            )
        )  # fmt: skip
        if not kernels()["update"](job.address, 0, len(batches.rewards)):
            raise diverged()
        return sums

    def _dense(self, weights: Weights, depth: int) -> Packed:
        layers: list[Dense] = []
        matrices = ((name, array) for name, array in weights.named.items() if array.ndim == 2)
        for index, (name, matrix) in zip(itertools.cycle(range(depth)), matrices):
            outputs, inputs = matrix.shape
            source = layers[-1].target if index else 0
            layers.append(Dense(weights.starts[name], inputs, outputs, source, self._rows))
            self._rows += outputs
        return Packed(*layers)

"""PPO's minibatches, with imitation and Adam: one compiled call for each agent and epoch."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from kinlore.base.native.records import ABSENT, Packed
from kinlore.base.tensors import Array
from kinlore.config.settings import Hyperparameters
from kinlore.learn.kernels.layout import aligned
from kinlore.learn.kernels.native import kernels
from kinlore.learn.kernels.network import MOST_MULTIPLICATIONS, FusedNetwork
from kinlore.learn.kernels.records import (
    METRICS,
    Adam,
    Epoch,
    Minibatches,
    Rates,
    Recurrence,
    Steps,
)
from kinlore.learn.policy import SharedAdam, diverged, epochs_and_minibatches

_NONE = Steps(ABSENT)


class FusedAdam:
    def __init__(self, network: FusedNetwork, agents: Sequence[Hyperparameters]) -> None:
        self._network, self.hyperparameters, size = network, agents, network.layout.size
        self.gradients, self.mean, self.square = (aligned(len(agents), size) for _ in range(3))
        self.steps = np.zeros((len(agents), 1), np.int64)
        self.shared: SharedAdam | None = None
        self._jobs: dict[int, tuple[object, Epoch, Packed]] = {}

    def memory(self) -> list[Array]:
        """Return the weights, the two moments and the step counts themselves."""
        return [self._network.weights, self.mean, self.square, self.steps]

    def learn(
        self,
        own: Sequence[Steps],
        shown: Sequence[Steps | None],
        rngs: Sequence[np.random.Generator],
    ) -> dict[str, list[float]]:
        """Take each agent's rollout and examples. Return each metric of the last epoch."""
        means = list(map(self._learn, itertools.count(), own, shown, rngs))
        if self.shared:
            with self.shared() as arrays:
                for job in [Packed(self._adam(agent, arrays)) for agent in range(len(own))]:
                    if not self._network.kernels["step"](job.address, 0, 0):
                        raise diverged()
        self.check()
        return dict(zip(METRICS, np.transpose(means).tolist(), strict=True))

    def _learn(
        self, agent: int, own: Steps, shown: Steps | None, rng: np.random.Generator
    ) -> Array:
        network, count = self._network, own.returns.size
        learner = network.recipe.settings.learner
        epochs, minibatches = epochs_and_minibatches(learner, count)
        epoch, job = self._job(agent, own, shown, minibatches)
        rollout, corpus, sums = epoch.own, epoch.shown, epoch.sums
        most = max(1, MOST_MULTIPLICATIONS // (4 * int(rollout.bounds[1]) * network.layout.size))
        for number in range(epochs):
            if minibatches > 1 or not number:  # A single minibatch is the same in any order.
                rollout.order[:] = rng.permutation(count)
            if shown:
                corpus.order[:] = rng.integers(shown.returns.size, size=len(corpus.order))
            sums[:] = 0
            for first in range(0, minibatches, most):
                if not network.kernels["learn"](job.address, first, min(first + most, minibatches)):
                    raise diverged()
                network.recipe.pulse()
            if learner.target_kl and sums[METRICS.index("approx_kl")] > learner.target_kl * count:
                break
        return sums / [minibatches if name == "imitated" else count for name in METRICS]

    def _job(
        self, agent: int, own: Steps, shown: Steps | None, minibatches: int
    ) -> tuple[Epoch, Packed]:
        """The last one serves again for the same arrays, since packing is slow."""
        given = self.hyperparameters[agent], self.shared
        if agent in self._jobs:
            before, epoch, job = self._jobs[agent]
            if before == given and epoch.own.steps is own and epoch.shown.steps is (shown or _NONE):
                return epoch, job
        count = own.returns.size
        sizes = count // minibatches + (np.arange(minibatches) < count % minibatches)
        rates = Rates(*(getattr(self.hyperparameters[agent], name) for name in Rates._fields))
        epoch = Epoch(
            self._network.nets, agent, rates, _dealt(own, sizes),
            _dealt(shown or _NONE, (sizes + 1) // 2 * bool(shown)),
            self._adam(agent, self.memory()), not self.shared, np.zeros(len(METRICS)),
        )  # fmt: skip
        self._jobs[agent] = given, epoch, (job := Packed(epoch))
        return epoch, job

    def check(self) -> None:
        if not np.isfinite(self._network.weights).all():
            raise diverged()

    def arrays(self) -> list[dict[str, Array]]:
        flat = self._network.layout.flat
        return [
            {"mean": mean[flat], "square": square[flat], "steps": np.array(steps[0])}
            for mean, square, steps in zip(self.mean, self.square, self.steps, strict=True)
        ]

    def load_arrays(self, agents: Sequence[Mapping[str, Array]]) -> None:
        for name, moment in (("mean", self.mean), ("square", self.square)):
            moment[:, self._network.layout.flat] = [arrays[name] for arrays in agents]
        self.steps[:, 0] = [arrays["steps"] for arrays in agents]

    def _adam(self, agent: int, state: Sequence[Array]) -> Adam:
        own, gradient = self.hyperparameters[agent], self.gradients[agent]
        rates = own.lr, own.max_grad_norm, own.weight_decay
        return Adam(*rates, len(gradient), gradient, *(a[agent] for a in state))


def _dealt(steps: Steps, sizes: Array) -> Minibatches:
    bounds = np.concatenate([[0], sizes.cumsum()], dtype=np.int64)
    return Minibatches(steps, np.zeros(bounds[-1], np.int64), bounds)


def discounted_sums(values: Array, decays: Array, *, backward: bool) -> Array:
    """Add to each of [agents, steps, copies] its decay times the sum one step before, or after."""
    recurrence, job = _recurrence(*values.shape)
    recurrence.values[:], recurrence.decays[:] = values, decays
    kernels()["accumulate"](job.address, values.shape[1], -1 if backward else 1)
    return recurrence.values.copy()


@functools.lru_cache(maxsize=2)
def _recurrence(agents: int, steps: int, copies: int) -> tuple[Recurrence, Packed]:
    values, decays = np.empty((2, agents, steps, copies))
    recurrence = Recurrence(values, decays, agents, copies)
    return recurrence, Packed(recurrence)

"""Running statistics in NumPy, which a checkpoint holds just as it does PyTorch's."""

import numpy as np

from kinlore.base.tensors import Array
from kinlore.learn import constants


class Moments:
    """Arrays have a row for each agent. They change in place, since kernels point to them."""

    def __init__(self, agents: int, width: int, *, scale_free: bool = False) -> None:
        self._scale_free = scale_free
        dtype, variance = (np.float64, constants.UNSEEN_VARIANCE) if scale_free else (np.float32, 1)
        self.count = np.zeros(agents)
        self.mean = np.zeros((agents, width), dtype)
        self.variance = np.full((agents, width), variance, dtype)
        self.origin, self.scale = np.empty((2, agents, width))
        self.rescale()

    def update(self, batch: Array) -> None:
        """Take in [agents, samples, width] values."""
        batch = np.array(batch.swapaxes(1, 2), np.float64, order="C")
        mean = np.add.reduce(batch, 2) / batch.shape[2]  # `mean` costs several times as much.
        batch -= mean[..., None]
        variance = np.add.reduce(np.square(batch, out=batch), 2) / batch.shape[2]
        self.count += batch.shape[2]
        weight, shift = batch.shape[2] / self.count[:, None], mean - self.mean
        with np.errstate(over="ignore"):  # The update then reports that learning diverged.
            self.mean += weight * shift
            self.variance[:] = (1 - weight) * (
                self.variance + weight * shift**2
            ) + weight * variance
        if self._scale_free:
            np.maximum(self.variance, (constants.RESOLUTION * self.mean) ** 2, out=self.variance)
        self.rescale()

    def rescale(self) -> None:
        """Work out what the kernels subtract and multiply by."""
        epsilon = constants.EPSILONS[self._scale_free]
        self.origin[:], self.scale[:] = self.mean, 1 / np.sqrt(self.variance + epsilon)

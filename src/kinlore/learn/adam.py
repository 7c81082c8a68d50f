"""Adam over one flat vector.

`torch.optim` loads PyTorch's compiler, which adds seconds to the start of every slot, and its
saved state includes the learning rate, which a mutated child must not inherit.
"""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.base.tensors import Array
from kinlore.learn.network import diverged

_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-5


class FlatAdam:
    def __init__(self, network: nn.Module) -> None:
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._weights = torch.cat([p.detach().reshape(-1) for p in self._parameters])
        pieces = self._weights.split([p.numel() for p in self._parameters])
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data = piece.view(parameter.shape)
        self._mean = torch.zeros_like(self._weights)
        self._square = torch.zeros_like(self._weights)
        self._steps = 0

    def step(self, loss: Tensor, *, lr: float, max_grad_norm: float) -> None:
        pieces = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradient = torch.cat([piece.reshape(-1) for piece in pieces])
        norm = float(gradient.norm())
        if not math.isfinite(norm):
            raise diverged()
        gradient *= min(1.0, max_grad_norm / (norm + 1e-6))
        self._steps += 1
        self._mean.lerp_(gradient, 1 - _MEAN_DECAY)
        self._square.lerp_(gradient.square_(), 1 - _SQUARE_DECAY)
        spread = (self._square / (1 - _SQUARE_DECAY**self._steps)).sqrt_().add_(_EPSILON)
        self._weights.addcdiv_(self._mean, spread, value=-lr / (1 - _MEAN_DECAY**self._steps))

    def arrays(self) -> dict[str, Array]:
        moments = {"mean": self._mean.numpy().copy(), "square": self._square.numpy().copy()}
        return moments | {"steps": np.array(self._steps)}

    def load_arrays(self, arrays: Mapping[str, Array]) -> None:
        self._mean, self._square = torch.tensor(arrays["mean"]), torch.tensor(arrays["square"])
        self._steps = int(arrays["steps"])

"""Layers that serve a group of agents at once.

The first axis of every weight, statistic and batch is the agent. A layer is built for one agent,
and `build_network` repeats it.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinlore.learn.constants import HIDDEN_GAIN

_THIN = 64  # Features for each sample.
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "tanh": nn.Tanh,
    "relu": partial(nn.ReLU, inplace=True),
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
}


def as_rows(batch: Tensor) -> Tensor:
    return batch if batch.ndim == 3 else batch.reshape(*batch.shape[:2], -1)


def _orthogonal(*shape: int, gain: float) -> nn.Parameter:
    return nn.Parameter(nn.init.orthogonal_(torch.empty(shape), gain)[None])


class Linear(nn.Module):
    """Takes and gives [agents, features, batch]: a short last axis slows most operations."""

    def __init__(self, inputs: int, outputs: int, gain: float = HIDDEN_GAIN) -> None:
        super().__init__()
        self.weight = _orthogonal(outputs, inputs, gain=gain)
        self.bias = nn.Parameter(torch.zeros(1, outputs, 1))

    def forward(self, batch: Tensor) -> Tensor:
        # A thin batch is twice as fast this way round, on a CPU. An export's has no fixed size.
        if type(size := batch.shape[2]) is int and size * _THIN < batch.shape[1]:
            return torch.baddbmm(self.bias.mT, batch.mT, self.weight.mT).mT
        return torch.baddbmm(self.bias, self.weight, batch)


class Convolution(nn.Module):
    """Takes a list of each agent's images, as each is already a large matrix product."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> None:
        super().__init__()
        self.weight = _orthogonal(outputs, inputs, kernel, kernel, gain=HIDDEN_GAIN)
        self.bias = nn.Parameter(torch.zeros(1, outputs))
        self._stride, self._padding = stride, padding

    def forward(self, images: list[Tensor]) -> list[Tensor]:
        return [
            functional.conv2d(own, weight, bias, self._stride, self._padding).relu_()
            for own, weight, bias in zip(images, self.weight, self.bias, strict=True)
        ]


class Hidden(nn.Sequential):
    """Linear layers, each followed by an activation."""

    def __init__(self, widths: Sequence[int], activation: str) -> None:
        super().__init__()
        for inputs, outputs in itertools.pairwise(widths):
            self.extend([Linear(inputs, outputs), _ACTIVATIONS[activation]()])
        self._calls = [layer.forward for layer in self]  # A module's call costs as much again.

    def forward(self, batch: Tensor) -> Tensor:
        for call in self._calls:
            batch = call(batch)
        return batch

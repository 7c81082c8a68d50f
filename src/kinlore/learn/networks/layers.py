"""Layers that serve a group of agents at once.

The first axis of every weight, statistic and batch is the agent. A layer is built for one agent,
and `build_network` repeats it.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MANY_SAMPLES = 128
_THIN = 64  # Features for each sample.
_MINUS_ONE = torch.tensor(-1.0)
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

    def __init__(self, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        super().__init__()
        self.weight = _orthogonal(outputs, inputs, gain=gain)
        self.bias = nn.Parameter(torch.zeros(1, outputs, 1))

    def forward(self, batch: Tensor) -> Tensor:
        if batch.shape[2] * _THIN < batch.shape[1]:  # Twice as fast this way round, on a CPU.
            return torch.baddbmm(self.bias.mT, batch.mT, self.weight.mT).mT
        return torch.baddbmm(self.bias, self.weight, batch)


class Convolution(nn.Module):
    """Takes a list of each agent's images, as each is already a large matrix product."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> None:
        super().__init__()
        self.weight = _orthogonal(outputs, inputs, kernel, kernel, gain=math.sqrt(2))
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
        self._is_tanh = activation == "tanh" and len(widths) > 1
        self._linear = [layer for layer in self if isinstance(layer, Linear)]
        self._calls = [layer.forward for layer in self]  # A module's call costs as much again.

    def forward(self, batch: Tensor) -> Tensor:
        many = self._is_tanh and len(batch) * batch.shape[2] >= _MANY_SAMPLES
        if many and batch.is_cpu and not torch.is_autocast_enabled("cpu"):
            return _TanhLayers.apply(
                batch, *[p for layer in self._linear for p in (layer.weight, layer.bias)]
            )
        for call in self._calls:
            batch = call(batch)
        return batch


class _TanhLayers(torch.autograd.Function):
    """`Hidden` with tanh as 2 sigmoid(2x) - 1, which takes half the time on some CPUs."""

    @staticmethod
    def forward(context: Any, batch: Tensor, *parameters: Tensor) -> Tensor:
        batches, context.weights = [batch], parameters[::2]
        for weight, bias in zip(context.weights, parameters[1::2], strict=True):
            halves = torch.baddbmm(bias, weight, batches[-1], beta=2, alpha=2).sigmoid_()
            batches.append(torch.add(_MINUS_ONE, halves, alpha=2, out=halves))
        context.save_for_backward(*batches)
        return batches[-1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        batches, gradients = context.saved_tensors, list[Tensor]()
        for index, weight in reversed(list(enumerate(context.weights))):
            inner = torch.ops.aten.tanh_backward.default(gradient, batches[index + 1])
            gradients[:0] = torch.bmm(inner, batches[index].mT), inner.sum(2, keepdim=True)
            if not index and not context.needs_input_grad[0]:
                return None, *gradients
            gradient = torch.bmm(weight.mT, inner)
        return gradient, *gradients

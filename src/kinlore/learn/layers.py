"""Layers that serve a group of agents at once.

The first axis of every weight, statistic and batch is the agent. A layer is built for one agent,
and `Network.widen` repeats it.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MANY_VALUES = 2**14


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


class Tanh(nn.Module):
    def forward(self, batch: Tensor) -> Tensor:
        if batch.is_cpu and batch.dtype == torch.float32 and batch.numel() >= _MANY_VALUES:
            return _TanhBySigmoid.apply(batch)
        return batch.tanh()


class _TanhBySigmoid(torch.autograd.Function):
    """2 sigmoid(2x) - 1, in place. PyTorch's own tanh takes over twice as long on some CPUs."""

    @staticmethod
    def forward(context: Any, batch: Tensor) -> Tensor:
        context.mark_dirty(batch)
        context.save_for_backward(batch.add_(batch).sigmoid_().add_(batch).sub_(1))
        return batch

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(gradient, *context.saved_tensors)

"""Adam over one flat row of weights for each agent.

`torch.optim` has one learning rate and one gradient norm for a whole tensor. It also loads
PyTorch's compiler, which adds seconds to the start of every slot.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.learn.constants import ADAM_EPSILON, MEAN_DECAY, SQUARE_DECAY
from kinlore.learn.networks.actor_critic import Network
from kinlore.learn.policy import SharedAdam, diverged
from kinlore.learn.transfer import download, upload

# float16 needs its gradients scaled up, by as much as does not overflow.
_LARGEST_LOSS_SCALE, _LEAST_LOSS_SCALE, _LOSS_SCALE_GROWTH = 2.0**12, 2.0**-8, 2 ** (1 / 200)


class AdamState(NamedTuple):
    """Each has a row for each agent."""

    weights: Tensor
    mean: Tensor
    square: Tensor
    steps: Array

    def apply(self, gradient: Tensor, lr: Array) -> None:
        """Take a step, and use `gradient` up."""
        counts = [count + 1 for count in self.steps.ravel().tolist()]
        self.steps[:, 0] = counts
        factors = list(map(_factors, counts, lr.ravel().tolist()))
        rate, epsilon = factors[0]
        if len(factors) > 1:
            rate, epsilon = upload(np.array(factors, np.float32).T[..., None], gradient.device)
        # The square comes first: a process that reads between the two then takes a shorter step.
        # `lerp_` reads each value twice, and a write in between can leave it below zero.
        self.square.mul_(SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - SQUARE_DECAY)
        self.mean.lerp_(gradient, 1 - MEAN_DECAY)
        spread = torch.sqrt(self.square, out=gradient).add_(epsilon)
        self.weights.addcdiv_(self.mean, spread.div_(rate))


def _factors(count: int, lr: float) -> tuple[Any, Any]:
    """Return the rate and the epsilon, with both corrections for the moments' start at zero."""
    root = math.sqrt(1 - SQUARE_DECAY**count)
    return lr * root / (MEAN_DECAY**count - 1), ADAM_EPSILON * root


class FlatAdam:
    """It makes the network's parameters views of its own rows."""

    def __init__(self, network: Network, lr: Tensor, max_grad_norm: Tensor) -> None:
        self._lr, self._max_grad_norm, self._agents = download(lr), max_grad_norm, network.agents
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        weights = self._flatten([p.detach() for p in self._parameters])
        pieces = weights.split([p.numel() // network.agents for p in self._parameters], dim=1)
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data = piece.view(parameter.shape)
        steps = np.zeros((network.agents, 1), np.int64)
        self.state = AdamState(weights, torch.zeros_like(weights), torch.zeros_like(weights), steps)
        self.shared: SharedAdam | None = None
        self._norms: list[Tensor] = []  # Since the last check.
        self._loss_scale = None
        if network.precision == torch.float16:
            self._loss_scale = torch.full_like(lr, _LARGEST_LOSS_SCALE)

    def step(self, losses: Tensor) -> None:
        """`losses` holds one for each agent."""
        gradient = self.gradient(losses)
        if self.shared is None:
            self.state.apply(gradient, self._lr)
            return
        self.check()  # One process's NaN must not reach the others.
        with self.shared() as arrays:
            weights, mean, square = map(torch.from_numpy, arrays[:3])
            AdamState(weights, mean, square, arrays[3]).apply(gradient, self._lr)

    def memory(self) -> list[Array]:
        """On the CPU, return the arrays of `state` themselves."""
        return [*map(download, self.state[:3]), self.state.steps]

    def gradient(self, losses: Tensor) -> Tensor:
        scale = self._loss_scale
        loss = (losses if scale is None else losses * scale.squeeze(1)).sum()
        gradient = self._flatten(
            torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        )
        if scale is not None:
            sound = gradient.isfinite().all(1, keepdim=True)
            gradient = torch.where(sound, gradient / scale, 0.0)
            scale.mul_(torch.where(sound, _LOSS_SCALE_GROWTH, 0.5)).clamp_(max=_LARGEST_LOSS_SCALE)
        norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
        self._norms.append(norm)
        return gradient.mul_(self._max_grad_norm / torch.maximum(norm, self._max_grad_norm))

    def check(self) -> None:
        """Once for each update, since a GPU has to be waited for."""
        totals, self._norms = [*self._norms, self.state.weights.sum(1, keepdim=True)], []
        sound = torch.cat(totals).isfinite().all()
        if self._loss_scale is not None:
            sound &= self._loss_scale.min() >= _LEAST_LOSS_SCALE
        if not sound:
            raise diverged()

    def arrays(self) -> list[dict[str, Array]]:
        state = self.state
        rows = zip(download(state.mean), download(state.square), state.steps, strict=True)
        return [
            {"mean": mean.copy(), "square": square.copy(), "steps": np.array(steps[0])}
            for mean, square, steps in rows
        ]

    def load_arrays(self, agents: Sequence[Mapping[str, Array]]) -> None:
        for name, moment in (("mean", self.state.mean), ("square", self.state.square)):
            moment.copy_(torch.from_numpy(np.stack([arrays[name] for arrays in agents])))
        self.state.steps[:, 0] = [arrays["steps"] for arrays in agents]

    def _flatten(self, pieces: Sequence[Tensor]) -> Tensor:
        return torch.cat([piece.reshape(self._agents, -1) for piece in pieces], dim=1)

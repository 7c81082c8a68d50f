"""AdamW over one flat row of weights for each agent.

`torch.optim` has one learning rate and one gradient norm for a whole tensor. It also loads
PyTorch's compiler, which adds seconds to the start of every slot.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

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

    def count_step(self, lr: Array, weight_decay: Array) -> Tensor:
        """Return each agent's rate and epsilon for the next step, as [2, agents, 1].

        If any weights decay, a third row has the share that is kept.
        """
        self.steps[:] += 1
        each = list(map(_factors, self.steps.ravel().tolist(), lr.ravel().tolist()))
        kept = [1 - lr * weight_decay] if weight_decay.any() else []
        factors = np.array([*np.transpose(each)[..., None], *kept], np.float32, order="C")
        return upload(factors, self.weights.device)

    def apply(self, gradient: Tensor, factors: Tensor) -> None:
        """Take a step, and use `gradient` up."""
        rate, epsilon, *kept = factors.unbind()
        if kept:
            self.weights.mul_(*kept)
        # The square comes first: a process that reads between the two then takes a shorter step.
        # `lerp_` reads each value twice, and a write in between can leave it below zero.
        self.square.mul_(SQUARE_DECAY).addcmul_(gradient, gradient, value=1 - SQUARE_DECAY)
        self.mean.lerp_(gradient, 1 - MEAN_DECAY)
        spread = torch.sqrt(self.square, out=gradient).add_(epsilon)
        self.weights.addcdiv_(self.mean, spread.div_(rate))


def _factors(count: int, lr: float) -> tuple[float, float]:
    """Return the rate and the epsilon, with both corrections for the moments' start at zero."""
    root = math.sqrt(1 - SQUARE_DECAY**count)
    return lr * root / (MEAN_DECAY**count - 1), ADAM_EPSILON * root


class FlatAdam:
    """It makes the network's parameters views of its own rows."""

    def __init__(
        self, network: Network, lr: Tensor, max_grad_norm: Tensor, weight_decay: Tensor
    ) -> None:
        self._weight_decay = download(weight_decay)
        self.lr, self._max_grad_norm, self._agents = download(lr), max_grad_norm, network.agents
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        weights = self._flatten([p.detach() for p in self._parameters])
        pieces = weights.split([p.numel() // network.agents for p in self._parameters], dim=1)
        for parameter, piece in zip(self._parameters, pieces, strict=True):
            parameter.data = piece.view(parameter.shape)
        steps = np.zeros((network.agents, 1), np.int64)
        self.state = AdamState(weights, torch.zeros_like(weights), torch.zeros_like(weights), steps)
        self.shared: SharedAdam | None = None
        self._largest_norm = torch.zeros_like(lr)  # Of any gradient. A NaN stays in it.
        self._loss_scale = None
        if network.precision == torch.float16:
            self._loss_scale = torch.full_like(lr, _LARGEST_LOSS_SCALE)

    def count_step(self) -> Tensor | None:
        """Do the host's part of a step, which a graph cannot replay."""
        return None if self.shared else self.state.count_step(self.lr, self._weight_decay)

    def step(self, losses: Tensor, factors: Tensor | None) -> None:
        """`losses` holds one for each agent, and `factors` is what `count_step` gave."""
        gradient = self.gradient(losses)
        if factors is not None:
            self.state.apply(gradient, factors)
        elif self.shared:
            self.check()  # One process's NaN must not reach the others.
            with self.shared() as arrays:
                weights, mean, square = map(torch.from_numpy, arrays[:3])
                state = AdamState(weights, mean, square, arrays[3])
                state.apply(gradient, state.count_step(self.lr, self._weight_decay))

    def state_of(self, agent: int) -> AdamState:
        """Return a copy of one agent's rows."""
        weights, mean, square = (rows[agent].clone() for rows in self.state[:3])
        return AdamState(weights, mean, square, self.state.steps[agent].copy())

    def restore(self, agent: int, saved: AdamState) -> None:
        for rows, row in zip(self.state[:3], saved[:3], strict=True):
            rows[agent] = row
        self.state.steps[agent] = saved.steps

    def changed_by_a_step(self) -> list[Tensor]:
        scales = [] if self._loss_scale is None else [self._loss_scale]
        return [*self.state[:3], self._largest_norm, *scales]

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
        torch.maximum(self._largest_norm, norm, out=self._largest_norm)
        return gradient.mul_(self._max_grad_norm / torch.maximum(norm, self._max_grad_norm))

    def check(self) -> None:
        """Once for each update, since a GPU has to be waited for."""
        totals = [self._largest_norm, self.state.weights.sum(1, keepdim=True)]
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

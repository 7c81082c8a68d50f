"""SAC's update in PyTorch: the reference for the kernels, and the one that a GPU runs."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kinlore.base.tensors import Array
from kinlore.config.settings import Hyperparameters
from kinlore.learn.algorithms.sac import SAC, Update
from kinlore.learn.constants import ADAM_EPSILON, MEAN_DECAY, SQUARE_DECAY
from kinlore.learn.device import Compute
from kinlore.learn.kernels.sac_network import LOG_TEMPERATURE, SacNetwork, Weights
from kinlore.learn.kernels.sac_records import (
    BIAS_GAIN,
    HUBER_WIDTH,
    LOG_STD_MIDDLE,
    LOG_STD_RADIUS,
    METRICS,
    NORM_EPSILON,
    POLICY_DELAY,
    QUANTILES,
    Batches,
)
from kinlore.learn.policy import diverged

Named = Mapping[str, Tensor]


def act(weights: Named, depth: int, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return actions and their log-probabilities."""
    for index in range(depth):
        layer = weights[f"actor.{index}.weight"], weights[f"actor.{index}.bias"]
        features = functional.linear(features.relu() if index else features, *layer)
    mean, spread = features.chunk(2, dim=1)
    log_std = LOG_STD_MIDDLE + LOG_STD_RADIUS * spread.tanh()
    unbounded = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - unbounded - functional.softplus(-2 * unbounded))
    log_probs = -noise.square() / 2 - math.log(2 * math.pi) / 2 - log_std - log_slope
    return unbounded.tanh(), log_probs.sum(1)


def criticise(weights: Named, depth: int, inputs: Tensor) -> Tensor:
    """Take [2, samples, width]: the steps, which give the statistics, and what follows them.

    Return [2, samples, critics, QUANTILES].
    """
    layers, outputs = iter(weights.values()), []
    for _ in range(len(weights) // (2 * depth)):
        values = inputs
        for index in range(depth):
            values, bias = values @ next(layers).T, next(layers)
            variance, mean = torch.var_mean(values[0], dim=0, correction=0)
            if index < depth - 1:
                values = ((values - mean) * (variance + NORM_EPSILON).rsqrt() + bias).relu()
        outputs.append(values - mean + BIAS_GAIN * bias)
    return torch.stack(outputs, dim=2)


def quantile_loss(quantiles: Tensor, targets: Tensor) -> Tensor:
    """Take [samples, critics, QUANTILES] and [samples, atoms]. Return each sample's loss."""
    misses = quantiles[..., None] - targets[:, None, None]
    levels = (torch.arange(QUANTILES, device=misses.device)[:, None] + 0.5) / QUANTILES
    huber = functional.smooth_l1_loss(
        misses, torch.zeros_like(misses), reduction="none", beta=HUBER_WIDTH
    )
    return (torch.where(misses < 0, levels, 1 - levels) * huber).mean((1, 2, 3))


def _named(like: Weights, values: Tensor) -> Named:
    return {
        name: values[like.starts[name] :][: array.size].view(array.shape)
        for name, array in like.named.items()
    }


class _Adam:
    """It works on the device's copy of some `Weights`, until `write_back`."""

    def __init__(self, weights: Weights, rates: Hyperparameters, device: torch.device) -> None:
        self._own, self._most = weights, rates.max_grad_norm
        self._arrays = weights.values, weights.mean, weights.square
        self._tensors = values, mean, square = [
            torch.tensor(a, device=device) for a in self._arrays
        ]
        self.values = values.requires_grad_()
        self._adam = torch.optim.AdamW(
            [values], rates.lr, (MEAN_DECAY, SQUARE_DECAY), ADAM_EPSILON, rates.weight_decay
        )
        steps = torch.tensor(float(weights.steps[0]))
        self._adam.state[values] = {"step": steps, "exp_avg": mean, "exp_avg_sq": square}

    def aim_at(self, loss: Tensor) -> None:
        (self.values.grad,) = torch.autograd.grad(loss, self.values, retain_graph=True)

    def step(self) -> None:
        torch.nn.utils.clip_grad_norm_(self.values, self._most)
        self._adam.step()
        self._own.steps += 1

    def write_back(self) -> None:
        for array, tensor in zip(self._arrays, self._tensors, strict=True):
            array[:] = tensor.detach().cpu().numpy()
        if not np.isfinite(self._own.values).all():
            raise diverged()


class TorchSAC(SAC):
    def _make_update(self) -> Update:
        return self._update

    def _update(self, network: SacNetwork, rates: Hyperparameters, batches: Batches) -> Array:
        device = cast(Compute, self.backend).device
        actor, critic = (_Adam(own, rates, device) for own in (network.actor, network.critic))
        target = torch.tensor(network.target, device=device)
        sums = torch.zeros(len(METRICS), device=device)
        for batch in zip(*(torch.tensor(column, device=device) for column in batches), strict=True):
            critics = _named(network.critic, critic.values), _named(network.critic, target)
            losses = self._losses(_named(network.actor, actor.values), *critics, rates, *batch)
            actor_loss, critic_loss, *others = losses
            critic.aim_at(critic_loss)
            if (network.critic.steps[0] + 1) % POLICY_DELAY == 0:
                actor.aim_at(actor_loss)
                actor.step()
            critic.step()
            target.lerp_(critic.values.detach(), self._sac.target_rate)
            sums += torch.stack([critic_loss, *others]).detach()
        actor.write_back()
        critic.write_back()
        network.target[:] = target.cpu().numpy()
        return sums.cpu().numpy()

    def _losses(
        self, actor: Named, critics: Named, target: Named, rates: Hyperparameters,
        observations: Tensor, actions: Tensor, rewards: Tensor, following: Tensor, noise: Tensor,
        goes_on: Tensor, is_step: Tensor,
    ) -> tuple[Tensor, ...]:  # fmt: skip
        """Return the actor's loss, and then METRICS."""
        sac, depth, temperature = self._sac, self.networks[0].depth, actor[LOG_TEMPERATURE].exp()
        chosen, log_probs = act(actor, depth, following, noise)
        inputs = torch.cat(
            [torch.stack([observations, following]), torch.stack([actions, chosen])], 2
        )
        quantiles, later = criticise(critics, depth, inputs)
        bonus = -temperature.detach() * log_probs
        with torch.no_grad():
            atoms = criticise(target, depth, inputs)[1].flatten(1).sort().values + bonus[:, None]
            kept = atoms.shape[1] - round(sac.drop_fraction * atoms.shape[1])
            targets = rewards[:, None] + rates.gamma * goes_on[:, None] * atoms[:, :kept]
        shortfall = log_probs.detach() + sac.target_entropy * actions.shape[1]
        actor_loss = -(goes_on * (later.mean((1, 2)) + bonus + temperature * shortfall)).mean()
        critic_loss = (is_step * quantile_loss(quantiles, targets)).mean()
        return actor_loss, critic_loss, quantiles.mean(), -log_probs.mean()

"""One update of a group: PPO's loss, with imitation of the corpus added to each minibatch.

A3C takes one step on a whole rollout. There every ratio is 1, so this is the policy gradient.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.config.settings import Learner
from kinlore.learn.algorithms import equations
from kinlore.learn.algorithms.adam import FlatAdam
from kinlore.learn.algorithms.advantages import Targets
from kinlore.learn.algorithms.hyperparameters import HyperparameterTensors
from kinlore.learn.algorithms.imitation import Demonstrations
from kinlore.learn.algorithms.minibatches import Batch, Samples
from kinlore.learn.collect.rollout_buffer import RolloutBuffer
from kinlore.learn.networks.actor_critic import Network
from kinlore.learn.transfer import download, upload

# Teaches the policy the mask too, so that an agent still plays sensibly when given none.
_MASKED_COEF = 0.05

Streams = Sequence[np.random.Generator]  # One for each agent.


class _Terms(NamedTuple):
    """Each is [agents, steps]."""

    gains: Tensor
    errors: Tensor
    log_ratios: Tensor
    entropy: Callable[[], Tensor]
    imitated: Tensor | None


class Updater:
    def __init__(
        self,
        network: Network,
        settings: Learner,
        rates: HyperparameterTensors,
        pulse: Callable[[], None],
    ) -> None:
        self._network, self._settings, self._rates, self._pulse = network, settings, rates, pulse
        self.targets = Targets(network, settings, rates, pulse)
        self.optimiser = FlatAdam(network, rates.lr, rates.max_grad_norm)
        self._rewards_entropy = bool(rates.entropy_coef.any())

    def update(
        self, rollout: RolloutBuffer, demonstrations: Demonstrations | None, rngs: Streams
    ) -> dict[str, Array]:
        """Return metrics, each with a value for each agent."""
        network, settings, targets = self._network, self._settings, self.targets
        novelty = network.novelty
        features, surprises = targets.surprises(novelty, rollout) if novelty else (None, None)
        samples = targets.samples(rollout, surprises)
        examples = (
            demonstrations.samples(targets.spreads(), targets.values) if demonstrations else None
        )
        if settings.network.encoder:  # Its dropout, if it has any, must repeat too.
            torch.manual_seed(int(rngs[0].integers(2**62)))
            network.train()
        for epoch in self._epochs(samples, rngs):
            terms = []  # Metrics are of the last epoch.
            for rows, batch in epoch:
                losses, measured = self._losses(batch, examples, rngs)
                if novelty and features is not None:
                    losses = losses + novelty(self._some(features, rows, rngs)).mean(1)
                self.optimiser.step(losses)
                terms.append(measured)
                self._pulse()
        if settings.network.encoder:
            network.eval()
        self.optimiser.check()
        # Only now, so that the update saw its observations just as the policy had when it acted.
        network.encoder.update_statistics([part.flatten(1, 2) for part in rollout.observations])
        named = {f"{settings.algorithm}/{name}": mean for name, mean in _means(terms).items()}
        return named | ({"novelty": download(novelty.usual_error)} if novelty else {})

    def _epochs(self, samples: Samples, rngs: Streams) -> Iterator[Iterable[tuple[Array, Batch]]]:
        settings = self._settings
        epochs, count = settings.epochs, round(samples.counts[0] / settings.minibatch_size)
        if settings.algorithm == "a3c":
            epochs = count = 1
        if count <= 1:  # A single minibatch is the same in any order.
            (rows,) = samples.minibatches(rngs, 1)
            yield from [[(rows, samples.take(rows))]] * epochs
            return
        for _ in range(epochs):
            yield ((rows, samples.take(rows)) for rows in samples.minibatches(rngs, count))

    def _losses(
        self, batch: Batch, examples: Samples | None, rngs: Streams
    ) -> tuple[Tensor, _Terms]:
        """Return each agent's loss."""
        network, rates, own = self._network, self._rates, batch.actions.shape[1]
        old_log_probs, advantages, ceilings, *_ = batch.targets.unbind(2)
        if examples:
            rows, weights = examples.sample(rngs, (own + 1) // 2)
            shown = examples.take(rows)
            batch = batch.followed_by(shown)
        outputs, values, _ = network.forward(batch.observations, batch.recurrent)
        log_probs, entropy, masked_loss = network.head.score(outputs, batch.masks, batch.actions)
        imitated = imitation = None
        if examples:
            # Copy only steps that did better than the agent expects, so that it can outgrow them.
            counted = upload(weights, network.device)
            imitated = counted * (shown.targets[..., 0] > values.detach()[:, 0, own:])
            imitation = -rates.imitation_coef * imitated * log_probs[:, own:]
            if masked_loss is not None:
                imitation = imitation + _MASKED_COEF * counted * masked_loss[:, own:]
            log_probs, values = log_probs[:, :own], values[..., :own]
        log_ratios = log_probs - old_log_probs
        gains = equations.clipped_gains(log_ratios, advantages, ceilings)
        misses = values - batch.targets[..., 3:].mT
        errors = (misses * misses).sum(1)
        losses = rates.value_coef * errors - gains
        if self._rewards_entropy:
            losses = losses - rates.entropy_coef * entropy()[:, :own]
        if masked_loss is not None:
            losses = losses + _MASKED_COEF * masked_loss[:, :own]
        losses = losses.mean(1) if imitation is None else losses.mean(1) + imitation.sum(1)
        return losses, _Terms(gains, errors, log_ratios, entropy, imitated)

    def _some(self, features: Tensor, rows: Array, rngs: Streams) -> Tensor:
        """Return the share of a minibatch that the novelty predictor learns from."""
        count = max(1, round(self._settings.novelty.proportion * rows.shape[1]))
        chosen = np.stack([rng.choice(own, count) for rng, own in zip(rngs, rows, strict=True)])
        places = upload(chosen, features.device).unsqueeze(2)
        return features.gather(1, places.expand(-1, -1, features.shape[2]))


@torch.no_grad()
def _means(minibatches: Sequence[_Terms]) -> dict[str, Array]:
    gains, errors, log_ratios = (
        torch.cat(each, 1) for each in list(zip(*minibatches, strict=True))[:3]
    )
    entropy = torch.cat([t.entropy()[:, : t.gains.shape[1]] for t in minibatches], 1)
    means = {
        "policy_loss": -gains.mean(1),
        "value_loss": errors.mean(1),
        "entropy": entropy.mean(1),
        "approx_kl": 0.5 * log_ratios.square().mean(1),
        "imitated": torch.zeros_like(gains[:, 0]),
    }
    if shares := [terms.imitated.sum(1) for terms in minibatches if terms.imitated is not None]:
        means["imitated"] = torch.stack(shares).mean(0)
    return dict(zip(means, download(torch.stack(list(means.values()))), strict=True))

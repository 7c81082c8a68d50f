"""One PPO update, with imitation of the corpus added to each minibatch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.config.settings import Learner
from kinlore.envs.codec import Observations
from kinlore.learn import maths
from kinlore.learn.adam import FlatAdam
from kinlore.learn.imitation import Demonstrations
from kinlore.learn.network import Network, as_tensors
from kinlore.learn.rollout import Rollout

# Teaches the policy the mask too, so that an agent still plays sensibly when given none.
_MASKED_COEF = 0.05
_INFERENCE_BATCH = 1024
METRICS = ("ppo/policy_loss", "ppo/value_loss", "ppo/entropy", "ppo/approx_kl", "ppo/imitated")


@dataclass(frozen=True, slots=True)
class Samples:
    """Steps, with the value that each turned out to have."""

    observations: Observations
    masks: Array | None
    actions: Array
    returns: Array

    def take(self, rows: Array) -> "Samples":
        return Samples(
            [part.take(rows, axis=0) for part in self.observations],
            None if self.masks is None else self.masks[rows],
            self.actions[rows],
            self.returns[rows],
        )

    def followed_by(self, other: "Samples") -> "Samples":
        parts = zip(self.observations, other.observations, strict=True)
        masks = [masks for masks in (self.masks, other.masks) if masks is not None]
        return Samples(
            [np.concatenate(pair) for pair in parts],
            np.concatenate(masks) if masks else None,
            np.concatenate([self.actions, other.actions]),
            np.concatenate([self.returns, other.returns]),
        )


class PPO:
    def __init__(self, network: Network, settings: Learner, pulse: Callable[[], None]) -> None:
        self.network, self.settings, self._pulse = network, settings, pulse
        self.optimiser = FlatAdam(network)
        self.running_returns = np.zeros(settings.num_envs)  # Their spread scales the rewards.

    def update(
        self, rollout: Rollout, demonstrations: Demonstrations | None, rng: np.random.Generator
    ) -> dict[str, float]:
        settings = self.settings
        torch.default_generator.manual_seed(int(rng.integers(2**62)))  # For a user's dropout.
        samples, log_probs, advantages = self._prepare(rollout)
        lessons = self._lessons(demonstrations) if demonstrations else None
        # Even minibatches, so that no leftover of a few samples takes a whole step.
        minibatches = max(1, round(len(log_probs) / settings.minibatch_size))
        totals = torch.zeros(len(METRICS))
        self.network.train()
        for _ in range(settings.epochs):
            for rows in np.array_split(rng.permutation(len(log_probs)), minibatches):
                batch = samples.take(rows)
                if lessons:
                    chosen = rng.integers(len(lessons.actions), size=(len(rows) + 1) // 2)
                    batch = batch.followed_by(lessons.take(chosen))
                loss, metrics = self._loss(
                    batch, _tensor(log_probs[rows]), _tensor(advantages[rows])
                )
                self.optimiser.step(loss, lr=settings.lr, max_grad_norm=settings.max_grad_norm)
                totals += metrics
                self._pulse()
        self.network.eval()
        return dict(zip(METRICS, (totals / (settings.epochs * minibatches)).tolist(), strict=True))

    def _loss(
        self, batch: Samples, old_log_probs: Tensor, advantages: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The batch's first rows are the agent's own steps; any others are from the corpus."""
        settings, own = self.settings, len(advantages)
        outputs, values = self.network(as_tensors(batch.observations))
        scores = self.network.head.score(
            outputs, _flags(batch.masks), torch.from_numpy(batch.actions)
        )
        errors = _tensor(batch.returns) - values
        log_ratios = scores.log_probs[:own] - old_log_probs
        policy_loss = maths.clipped_policy_loss(log_ratios, advantages, settings.clip_range)
        value_loss = errors[:own].square().mean()
        entropy = scores.entropy[:own].mean()
        loss = policy_loss + settings.value_coef * value_loss - settings.entropy_coef * entropy
        imitated = torch.zeros(())
        if len(errors) > own:
            # Copy only steps that did better than the agent expects, so that it can outgrow them.
            better = (errors[own:] > 0).float()
            loss = loss - settings.imitation_coef * (better * scores.log_probs[own:]).mean()
            imitated = better.mean()
        if scores.masked_loss is not None:
            loss = loss + _MASKED_COEF * scores.masked_loss.mean()
        with torch.no_grad():
            approx_kl = 0.5 * log_ratios.square().mean()
            return loss, torch.stack([policy_loss, value_loss, entropy, approx_kl, imitated])

    def _prepare(self, rollout: Rollout) -> tuple[Samples, Array, Array]:
        """Return the rollout's steps, their log-probabilities, and their normalised advantages."""
        network, settings = self.network, self.settings
        observations = [_merge_steps(part) for part in rollout.observations]
        masks = None if rollout.masks is None else _merge_steps(rollout.masks)
        actions = _merge_steps(rollout.actions)
        network.encoder.update_statistics(as_tensors(observations))
        self._update_reward_scale(rollout)

        outputs, flat_values = self._infer(observations)
        with torch.no_grad():
            log_probs = network.head.score(
                outputs, _flags(masks), torch.from_numpy(actions)
            ).log_probs
        values = flat_values.reshape(rollout.rewards.shape)
        next_values = np.roll(values, -1, axis=0)
        next_values[rollout.breaks] = self._infer(rollout.last_observations)[1]
        advantages = maths.advantages(
            self._scaled(rollout.rewards), values, next_values, rollout.terminated, rollout.ended,
            gamma=settings.gamma, gae_lambda=settings.gae_lambda,
        ).ravel()  # fmt: skip
        samples = Samples(observations, masks, actions, advantages + flat_values)
        normalised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        return samples, log_probs.numpy(), normalised

    def _lessons(self, shown: Demonstrations) -> Samples:
        returns = self._scaled(shown.returns)
        if shown.last_discounts.any():
            last_values = self._infer(shown.last_observations)[1]
            returns = returns + shown.last_discounts * last_values[shown.episodes]
        return Samples(shown.observations, shown.masks, shown.actions, returns)

    def _infer(self, observations: Observations) -> tuple[Tensor, Array]:
        results = []
        with torch.no_grad():
            for start in range(0, len(observations[0]), _INFERENCE_BATCH):
                rows = slice(start, start + _INFERENCE_BATCH)
                results.append(self.network(as_tensors([part[rows] for part in observations])))
                self._pulse()
        outputs, values = map(torch.cat, zip(*results, strict=True))
        return outputs, values.numpy()

    def _update_reward_scale(self, rollout: Rollout) -> None:
        if not self.settings.scale_rewards:
            return
        returns = np.empty_like(rollout.rewards)
        for step, (rewards, ended) in enumerate(zip(rollout.rewards, rollout.ended, strict=True)):
            returns[step] = self.running_returns * self.settings.gamma + rewards
            self.running_returns = np.where(ended, 0.0, returns[step])
        self.network.return_moments.update(torch.from_numpy(returns).reshape(-1, 1))

    def _scaled(self, rewards: Array) -> Array:
        moments = self.network.return_moments
        # The mean counts too: rewards that never vary would otherwise be scaled without limit.
        spread = max(float(moments.variance) ** 0.5, 0.1 * abs(float(moments.mean)))
        return rewards / spread if spread > 0 else rewards


def _merge_steps(array: Array) -> Array:
    return array.reshape(-1, *array.shape[2:])


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False))


def _flags(masks: Array | None) -> Tensor | None:
    return None if masks is None else torch.from_numpy(masks)

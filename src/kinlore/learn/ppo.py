"""One PPO update, with imitation of the corpus added to each minibatch."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.config.settings import Learner
from kinlore.envs.codec import Observations
from kinlore.learn import maths
from kinlore.learn.adam import FlatAdam
from kinlore.learn.imitation import Demonstrations
from kinlore.learn.memory import Recall, Runs
from kinlore.learn.network import INFERENCE_BATCH, Network, as_tensors
from kinlore.learn.novelty import Novelty
from kinlore.learn.rollout import Rollout
from kinlore.learn.samples import Batch, Samples

# Teaches the policy the mask too, so that an agent still plays sensibly when given none.
_MASKED_COEF = 0.05
METRICS = ("ppo/policy_loss", "ppo/value_loss", "ppo/entropy", "ppo/approx_kl", "ppo/imitated")


class PPO:
    def __init__(self, network: Network, settings: Learner, pulse: Callable[[], None]) -> None:
        self.network, self.settings, self._pulse = network, settings, pulse
        self.optimiser = FlatAdam(network)
        self.running_returns = np.zeros(settings.num_envs)  # Their spread scales the rewards.

    def update(
        self, rollout: Rollout, demonstrations: Demonstrations | None, rng: np.random.Generator
    ) -> dict[str, float]:
        settings, novelty = self.settings, self.network.novelty
        torch.default_generator.manual_seed(int(rng.integers(2**62)))  # For a user's dropout.
        features, surprises = self._surprises(novelty, rollout) if novelty else (None, None)
        samples, log_probs, advantages = self._prepare(rollout, surprises)
        lessons = self._lessons(demonstrations) if demonstrations else None
        # Even minibatches, so that no leftover of a few samples takes a whole step.
        minibatches = max(1, round(len(log_probs) / settings.minibatch_size))
        totals = torch.zeros(len(METRICS))
        self.network.train()
        for _ in range(settings.epochs):
            for rows in np.array_split(samples.shuffled(rng), minibatches):
                batch = samples.take(rows)
                if lessons:
                    chosen = lessons.sample(rng, (len(rows) + 1) // 2)
                    batch = batch.followed_by(lessons.take(chosen))
                loss, metrics = self._loss(
                    batch, _tensor(log_probs[rows]), _tensor(advantages[rows])
                )
                if novelty and features is not None:
                    count = max(1, round(settings.novelty.proportion * len(rows)))
                    loss = (
                        loss + novelty(features[torch.from_numpy(rng.choice(rows, count))]).mean()
                    )
                self.optimiser.step(loss, lr=settings.lr, max_grad_norm=settings.max_grad_norm)
                totals += metrics
                self._pulse()
        self.network.eval()
        means = dict(zip(METRICS, (totals / (settings.epochs * minibatches)).tolist(), strict=True))
        return means | ({"novelty": float(novelty.usual_error)} if novelty else {})

    def _loss(
        self, batch: Batch, old_log_probs: Tensor, advantages: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The batch's first rows are the agent's own steps; any others are from the corpus."""
        settings, own = self.settings, len(advantages)
        outputs, values = self.network(as_tensors(batch.observations), batch.recall)
        scores = self.network.head.score(
            outputs, _flags(batch.masks), torch.from_numpy(batch.actions)
        )
        errors = _tensor(batch.returns) - values
        log_ratios = scores.log_probs[:own] - old_log_probs
        policy_loss = maths.clipped_policy_loss(log_ratios, advantages, settings.clip_range)
        value_loss = errors[:own].square().sum() / own
        entropy = scores.entropy[:own].mean()
        loss = policy_loss + settings.value_coef * value_loss - settings.entropy_coef * entropy
        imitated = torch.zeros(())
        if len(errors) > own:
            # Copy only steps that did better than the agent expects, so that it can outgrow them.
            better = (errors[own:, 0] > 0).float()
            loss = loss - settings.imitation_coef * (better * scores.log_probs[own:]).mean()
            imitated = better.mean()
        if scores.masked_loss is not None:
            loss = loss + _MASKED_COEF * scores.masked_loss.mean()
        with torch.no_grad():
            approx_kl = 0.5 * log_ratios.square().mean()
            return loss, torch.stack([policy_loss, value_loss, entropy, approx_kl, imitated])

    def _prepare(self, rollout: Rollout, surprises: Array | None) -> tuple[Samples, Array, Array]:
        """Return the rollout's steps, their log-probabilities, and their normalised advantages."""
        network, settings = self.network, self.settings
        observations = [_merge_steps(part) for part in rollout.observations]
        masks = None if rollout.masks is None else _merge_steps(rollout.masks)
        actions, memories = _merge_steps(rollout.actions), _merge_steps(rollout.memories)
        network.encoder.update_statistics(as_tensors(observations))
        rewards = np.sign(rollout.rewards) if settings.clip_rewards else rollout.rewards
        self._update_reward_scale(rewards, rollout.ended)
        outputs, flat_values = self._infer(observations, memories)
        with torch.no_grad():
            scores = network.head.score(outputs, _flags(masks), torch.from_numpy(actions))
        values = flat_values.reshape(*rewards.shape, -1)
        last_values = self._infer(rollout.last_observations, rollout.last_memories)[1]
        next_values = _following(values, last_values, rollout)
        estimates = [
            maths.advantages(
                self._scaled(rewards), values[..., 0], next_values[..., 0], rollout.terminated,
                rollout.ended, gamma=settings.gamma, gae_lambda=settings.gae_lambda,
            )
        ]  # fmt: skip
        advantages = estimates[0]
        if surprises is not None:
            # No ending cuts off the value of novelty, or the agent would fear every risk.
            gamma = settings.novelty.gamma
            next_values[:-1] = values[1:]
            never = np.zeros_like(rollout.ended)
            estimates.append(
                maths.advantages(
                    surprises * (1 - gamma), values[..., 1], next_values[..., 1], never, never,
                    gamma=gamma, gae_lambda=settings.gae_lambda,
                )
            )  # fmt: skip
            advantages = advantages + settings.novelty.coef * estimates[1]
        returns = _merge_steps(np.stack(estimates, axis=-1)) + flat_values
        steps = Batch(observations, masks, Recall(memories), actions, returns)
        normalised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        runs = _runs(rollout) if network.memory else None
        return Samples(steps, runs), scores.log_probs.numpy(), normalised.ravel()

    def _surprises(self, novelty: Novelty, rollout: Rollout) -> tuple[Tensor, Array]:
        """Return features of what each step led to, and the reward for its novelty."""
        seen = [_merge_steps(part) for part in rollout.observations]
        with torch.no_grad():
            first, last = (
                torch.cat([novelty.features(chunk) for _, chunk in self._chunks(each)]).numpy()
                for each in (seen, rollout.last_observations)
            )
            reached = _following(first.reshape(*rollout.breaks.shape, -1), last, rollout)
            features = torch.from_numpy(_merge_steps(reached))
            novelty.moments.update(features)
            rewards = novelty.rewards(novelty(features))
        return features, rewards.numpy().reshape(rollout.breaks.shape)

    def _lessons(self, shown: Demonstrations) -> Samples:
        returns = self._scaled(shown.returns)
        if shown.last_discounts.any():
            last_values = self._infer(shown.last_observations, shown.last_memories)[1][:, 0]
            returns = returns + shown.last_discounts * last_values[shown.episodes]
        returns = np.repeat(returns[:, None], self.network.value.out_features, axis=1)
        steps = Batch(
            shown.observations, shown.masks, Recall(shown.memories), shown.actions, returns
        )
        return Samples(steps, shown.runs)

    def _infer(self, observations: Observations, memories: Array) -> tuple[Tensor, Array]:
        with torch.no_grad():
            results = [
                self.network(chunk, Recall(memories[rows]))
                for rows, chunk in self._chunks(observations)
            ]
        outputs, values = map(torch.cat, zip(*results, strict=True))
        return outputs, values.numpy()

    def _chunks(self, observations: Observations) -> Iterator[tuple[slice, list[Tensor]]]:
        for start in range(0, len(observations[0]), INFERENCE_BATCH):
            rows = slice(start, start + INFERENCE_BATCH)
            yield rows, as_tensors([part[rows] for part in observations])
            self._pulse()

    def _update_reward_scale(self, rewards: Array, ended: Array) -> None:
        if not self.settings.scale_rewards:
            return
        returns = np.empty_like(rewards)
        for step in range(len(rewards)):
            returns[step] = self.running_returns * self.settings.gamma + rewards[step]
            self.running_returns = np.where(ended[step], 0.0, returns[step])
        self.network.return_moments.update(torch.from_numpy(returns).reshape(-1, 1))

    def _scaled(self, rewards: Array) -> Array:
        moments = self.network.return_moments
        # The mean counts too: rewards that never vary would otherwise be scaled without limit.
        spread = max(float(moments.variance) ** 0.5, 0.1 * abs(float(moments.mean)))
        return rewards / spread if spread > 0 else rewards


def _following(values: Array, last_values: Array, rollout: Rollout) -> Array:
    """From values of the observations that steps began at, return those that they led to."""
    following = np.roll(values, -1, axis=0)
    following[rollout.breaks] = last_values
    return following


def _runs(rollout: Rollout) -> Runs:
    by_copy = np.arange(rollout.breaks.size).reshape(rollout.breaks.shape).T.ravel()
    return Runs(by_copy, firsts=np.roll(rollout.breaks.T.ravel(), 1))


def _merge_steps(array: Array) -> Array:
    return array.reshape(len(array) * array.shape[1], *array.shape[2:])


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False))


def _flags(masks: Array | None) -> Tensor | None:
    return None if masks is None else torch.from_numpy(masks)

"""From a rollout to what each of its steps should have been worth."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.envs.batch import EnvRecipe
from kinlore.learn.algorithms import equations
from kinlore.learn.algorithms.minibatches import Samples
from kinlore.learn.algorithms.sequences import Sequences
from kinlore.learn.collect.rollout_buffer import RolloutBuffer
from kinlore.learn.networks.actor_critic import INFERENCE_BATCH, Network
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.learn.networks.rnd import Novelty
from kinlore.learn.transfer import download, upload


class Targets:
    def __init__(self, network: Network, recipe: EnvRecipe, hyper: Mapping[str, Tensor]) -> None:
        self._network, self._settings, self._pulse = network, recipe.settings.learner, recipe.pulse
        self._hyper = {name: values.unsqueeze(2) for name, values in hyper.items()}
        self._gamma = download(hyper["gamma"])
        # Their spread scales the rewards.
        self.running_returns = np.zeros((network.agents, self._settings.num_envs))

    @torch.no_grad()
    def samples(self, rollout: RolloutBuffer, bonuses: Tensor | None) -> Samples:
        """Each step's targets are its log-probability, advantage, ceiling, and then returns."""
        settings, hyper, device = self._settings, self._hyper, self._network.device
        rewards = np.sign(rollout.rewards) if settings.clip_rewards else rollout.rewards
        if settings.scale_rewards:
            self._update_reward_scale(rewards, rollout.ended)
        scaled = (upload(rewards, device) / self.reward_scales().view(-1, 1, 1)).float()
        values, gae_lambda = rollout.values, hyper["gae_lambda"]
        if values is None:
            seen = [part.flatten(1, 2) for part in rollout.observations]
            values = self.values(seen, rollout.memories.flatten(1, 2)).view(*rewards.shape, -1)
        last_values = self.values(rollout.last_observations, rollout.last_memories)
        next_values = rollout.following(values, last_values)
        terminated, ended = upload(rollout.terminated, device), upload(rollout.ended, device)
        estimates = [
            equations.advantages(
                scaled, values[..., 0], next_values[..., 0], terminated, ended,
                gamma=hyper["gamma"], gae_lambda=gae_lambda,
            )
        ]  # fmt: skip
        if bonuses is not None:
            # No ending cuts off the value of novelty, or the agent would fear every risk.
            gamma, never = settings.novelty.gamma, torch.zeros_like(ended)
            next_values[:, :-1] = values[:, 1:]
            estimates.append(
                equations.advantages(
                    bonuses * (1 - gamma), values[..., 1], next_values[..., 1], never, never,
                    gamma=gamma, gae_lambda=gae_lambda,
                )
            )  # fmt: skip
        advantages = self._combined(*estimates)
        ceilings = equations.ceilings(advantages, hyper["clip_range"])
        policy = torch.stack([rollout.log_probs, advantages, ceilings], 3)
        return Samples(
            observations=[part.flatten(0, 2) for part in rollout.observations],
            masks=None if rollout.masks is None else rollout.masks.flatten(0, 2),
            memories=rollout.memories.flatten(0, 2),
            actions=rollout.actions.flatten(0, 2),
            targets=torch.cat([policy, torch.stack(estimates, 3) + values], 3).flatten(0, 2),
            counts=np.full(len(rewards), rewards[0].size),
            sequences=list(map(_sequences, rollout.breaks)) if self._network.memory else None,
        )

    @torch.no_grad()
    def bonuses(self, novelty: Novelty, rollout: RolloutBuffer) -> tuple[Tensor, Tensor]:
        """Return features of what each step led to, and the reward for its novelty."""
        first, last = (
            torch.cat([novelty.features(chunk) for chunk in self._chunks(each)], 1)
            for each in ([p.flatten(1, 2) for p in rollout.observations], rollout.last_observations)
        )
        features = rollout.following(first.view(*rollout.breaks.shape, -1), last).flatten(1, 2)
        novelty.moments.update(features)
        return features, novelty.rewards(novelty(features)).view(rollout.breaks.shape)

    @torch.no_grad()
    def values(self, observations: list[Tensor], memories: Tensor) -> Tensor:
        """Return [agents, batch, 1 or 2]."""
        chunks = self._chunks([*observations, memories])
        values = [self._network.values(seen, RecurrentState(own)).mT for *seen, own in chunks]
        return torch.cat(values, 1)

    def reward_scales(self) -> Tensor:
        """Return what each agent divides its rewards by."""
        moments = self._network.return_moments
        # The mean counts too: rewards that never vary would otherwise be scaled without limit.
        scales = torch.maximum(moments.variance.sqrt(), 0.1 * moments.mean.abs()).squeeze(1)
        return torch.where(scales > 0, scales, 1.0)

    def _combined(self, of_rewards: Tensor, of_novelty: Tensor | None = None) -> Tensor:
        novelty, is_raw = self._settings.novelty, self._settings.traits.single_step
        rescaled = torch.clone if is_raw else equations.standardised
        if of_novelty is None:
            return rescaled(of_rewards)
        if novelty.normalise_apart:
            total = rescaled(of_rewards) + novelty.coef * rescaled(of_novelty)
        else:
            total = rescaled(of_rewards + novelty.coef * of_novelty)
        return novelty.advantage_scale * total

    def _chunks(self, tensors: list[Tensor]) -> Iterator[list[Tensor]]:
        for start in range(0, tensors[0].shape[1], INFERENCE_BATCH):
            yield [tensor[:, start : start + INFERENCE_BATCH] for tensor in tensors]
            self._pulse()

    def _update_reward_scale(self, rewards: Array, ended: Array) -> None:
        returns, goes_on = np.empty_like(rewards), ~ended
        for step in range(rewards.shape[1]):
            returns[:, step] = self.running_returns * self._gamma + rewards[:, step]
            self.running_returns = returns[:, step] * goes_on[:, step]
        flat = returns.reshape(len(returns), -1, 1)
        self._network.return_moments.update(upload(flat, self._network.device))


def _sequences(breaks: Array) -> Sequences:
    by_copy = np.arange(breaks.size).reshape(breaks.shape).T.ravel()
    return Sequences(by_copy, firsts=np.roll(breaks.T.ravel(), 1))

"""Soft actor-critic, with batch-normalised critics that give truncated quantiles."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from kinlore.base.tensors import Array, prefixed, section
from kinlore.config import sac
from kinlore.config.settings import Hyperparameters
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.goals import Goals
from kinlore.learn.algorithms.demonstrations import Replays
from kinlore.learn.algorithms.trainer import AgentConfig, States, Streams, Trainer
from kinlore.learn.backend import Backend
from kinlore.learn.collect.replay_buffer import ReplayBuffer, Steps, as_runs
from kinlore.learn.collect.replay_sampling import Drawn, draw
from kinlore.learn.collect.stepper import HostStepper, RandomDraws
from kinlore.learn.kernels.sac_network import LOG_TEMPERATURE, SacNetwork, SacPolicy
from kinlore.learn.kernels.sac_records import METRICS, Batches
from kinlore.learn.policy import rollout_noise

Update = Callable[[SacNetwork, Hyperparameters, Batches], Array]  # It returns sums of METRICS.

_DISCOVERY_WEIGHT = 20  # A discovery's step is drawn as often as this many of the agent's own.
_TYPICAL_REWARD, _LARGEST_FOUND = 0.1, 20  # Once scaled.
# Bounds on one call of the update, so that its batches stay in the cache and the unit shows life.
_MOST_VALUES, _MOST_MULTIPLICATIONS = 2**16, 2**29


class SAC(Trainer):
    def __init__(self, env: BatchEnv, configs: Sequence[AgentConfig], backend: Backend) -> None:
        super().__init__(env, configs, backend)
        recipe, self._sac = env.recipe, self._settings.sac
        self.networks = [SacNetwork(recipe) for _ in configs]
        capacity = sac.buffer_rows(self._settings, recipe.facts)
        self.buffers = [ReplayBuffer(recipe.facts, capacity) for _ in configs]
        self._discoveries: list[ReplayBuffer | None] = [None for _ in configs]
        self._largest_found = [0.0 for _ in configs]  # Of the discoveries' rewards.
        self._stepper: HostStepper | None = None
        self._goals: Goals | None = None
        self.update = self._make_update()

    def _make_update(self) -> Update:
        from kinlore.learn.kernels.sac_native import FusedUpdate  # PyTorch's path needs no LLVM.

        return FusedUpdate(self.env.recipe, self.networks[0])

    @staticmethod
    def policy(recipe: EnvRecipe, networks: States) -> SacPolicy:
        return SacPolicy(recipe, networks)

    def trained_names(self) -> list[str]:
        return [f"network/{name}" for name in self.networks[0].weights]

    def imitate(self, replays: Sequence[Replays]) -> None:
        """Discoveries get a buffer of their own, which each unit fills anew from its corpus."""
        distinct = {id(own): own for own in replays if own}
        buffers = {key: self._buffer_of(own) for key, own in distinct.items()}
        self._discoveries = [buffers.get(id(own)) for own in replays]
        self._largest_found = [
            max((np.abs(self._clipped(trace.rewards)).max() for _, trace in own), default=0.0)
            for own in replays
        ]

    def _buffer_of(self, replays: Replays) -> ReplayBuffer:
        buffer = ReplayBuffer(self.env.recipe.facts, sum(len(each) + 1 for each, _ in replays))
        for discovery, trace in replays:
            is_last = np.arange(len(discovery)) == len(discovery) - 1
            buffer.add(
                as_runs(
                    [part[:-1] for part in trace.watched],
                    self.env.actions.to_policy(discovery.actions), trace.rewards,
                    is_last & trace.terminated, is_last, [part[-1:] for part in trace.watched],
                )
            )  # fmt: skip
        return buffer

    def _arrays(self) -> States:
        return [
            prefixed("network", network.arrays())
            | prefixed("optimiser", network.optimiser_arrays())
            | prefixed("replay", buffer.arrays())
            for network, buffer in zip(self.networks, self.buffers, strict=True)
        ]

    def _load_arrays(self, states: States) -> None:
        for network, buffer, arrays in zip(self.networks, self.buffers, states, strict=True):
            network.load_arrays(section("network", arrays))
            network.load_optimiser(section("optimiser", arrays))
            buffer.load_arrays(section("replay", arrays))

    def _learn(self, steps: int, rngs: Streams) -> dict[str, list[float]]:
        with self.env.recipe.watch.phase("acting"):
            rollouts = self._collect(steps // self._settings.num_envs, rngs)
        with self.env.recipe.watch.phase("learning"):
            for agent, rollout in enumerate(rollouts):
                self._remember(agent, rollout)
            updates = max(1, round(self._settings.epochs * steps / self._settings.minibatch_size))
            rates = self.scheduled()
            metrics = [self._train(n, rates[n], updates, rng) for n, rng in enumerate(rngs)]
        return {f"sac/{name}": [own[name] for own in metrics] for name in metrics[0]}

    def _collect(self, steps: int, rngs: Streams) -> list[Steps]:
        copies, width = self._settings.num_envs, self.env.actions.space.width
        if self._stepper is None:
            self._start_episodes()
            self._stepper = HostStepper(self.env, len(rngs), self._note_episodes)
            self._goals = Goals.of(self.env.recipe)
        stepper = self._stepper
        correlation = self._settings.noise_correlation
        noise = [rollout_noise(self.env.actions, rng, steps, copies, correlation) for rng in rngs]
        actions = np.stack([rng.uniform(-1, 1, (copies, steps, width)) for rng in rngs])
        seen = [
            np.empty((len(rngs), copies, steps, *part.shape[2:]), part.dtype)
            for part in stepper.observations
        ]
        lived = [config.steps_lived + self.steps_taken for config in self._configs]
        stepper.begin(RandomDraws.of(rngs, self.seeds, steps, copies))
        for step in range(steps):
            for kept, part in zip(seen, stepper.observations, strict=True):
                kept[:, :, step] = part
            for agent, network in enumerate(self.networks):
                if lived[agent] + step * copies >= self._sac.random_steps:
                    own = [part[agent] for part in stepper.observations]
                    actions[agent, :, step] = network.choose(own, noise[agent][step])
            stepper.step(actions[:, :, step])
        ends, rollouts = stepper.finish(), []
        for agent in range(len(rngs)):  # One copy's steps after another's.
            breaks, rows = ends.breaks[agent], np.zeros((steps, copies), np.int64)
            rows.flat[ends.last_places[agent]] = ends.last_rows[agent]
            rollouts.append(
                as_runs(
                    [part[agent].reshape(steps * copies, *part.shape[3:]) for part in seen],
                    actions[agent].reshape(-1, width),
                    ends.rewards[agent].T.ravel(),
                    ends.terminated[agent].T.ravel(),
                    breaks.T.ravel(),
                    [part[rows.T[breaks.T]] for part in ends.last_observations],
                )
            )
        return rollouts

    def _remember(self, agent: int, rollout: Steps) -> None:
        network, seen = self.networks[agent], list(rollout.observations)
        self.buffers[agent].add(rollout)
        if goals := self._goals:  # Hindsight makes a goal of whatever was achieved.
            seen[goals.desired] = np.concatenate([seen[goals.desired], seen[goals.achieved]])
        for index, moments in network.moments.items():
            moments.update(seen[index].reshape(1, len(seen[index]), -1))
        rewards = self._clipped(rollout.rewards[rollout.ahead > 0])
        network.reward_moments.update(np.abs(rewards).reshape(1, -1, 1))

    def _train(
        self, agent: int, rates: Hyperparameters, updates: int, rng: np.random.Generator
    ) -> dict[str, float]:
        network, samples = self.networks[agent], sac.minibatch_size(self._settings)
        products = 6 * (network.actor.size + network.critic.size)
        at_once = min(_MOST_VALUES // network.features, _MOST_MULTIPLICATIONS // products)
        at_once, sums, relabelled = max(1, at_once // samples), np.zeros(len(METRICS)), 0
        for first in range(0, updates, at_once):
            drawn = self._draw(agent, min(at_once, updates - first), samples, rng)
            batches = self._batches(agent, drawn, min(at_once, updates - first), rng)
            sums += self.update(network, rates, batches)
            relabelled += sum(own.relabelled for own in drawn)
            self.env.recipe.pulse()
        metrics = dict(zip(METRICS, (sums / updates).tolist(), strict=True))
        scale = self._reward_scale(agent)
        metrics["value"] *= scale
        metrics["temperature"] = scale * math.exp(network.weights[LOG_TEMPERATURE])
        return metrics | ({"hindsight": relabelled / updates / samples} if self._goals else {})

    def _draw(
        self, agent: int, updates: int, samples: int, rng: np.random.Generator
    ) -> list[Drawn]:
        own, found, shown = self.buffers[agent], self._discoveries[agent], 0
        if found:
            weight = _DISCOVERY_WEIGHT * found.size
            share = min(self._sac.discovery_share, weight / (weight + own.size))
            shown = math.ceil(share * samples)
        return [
            draw(buffer, updates * count, rng, self._goals, self._sac.hindsight)
            for buffer, count in ((own, samples - shown), (found, shown))
            if buffer and count
        ]

    def _batches(
        self, agent: int, drawn: list[Drawn], updates: int, rng: np.random.Generator
    ) -> Batches:
        def joined(pick: Callable[[Drawn], Array]) -> Array:
            pieces = [a.reshape(updates, -1, *a.shape[1:]) for a in map(pick, drawn)]
            return np.concatenate(pieces, axis=1, dtype=np.float32)

        network, scale = self.networks[agent], self._reward_scale(agent)
        actions = joined(lambda own: own.steps.actions)
        return Batches(
            observations=joined(lambda own: network.encode(own.steps.observations)),
            actions=actions,
            rewards=joined(lambda own: self._clipped(own.steps.rewards) / np.float64(scale)),
            following=joined(lambda own: network.encode(own.following)),
            noise=rng.standard_normal(actions.shape, np.float32),
            goes_on=joined(lambda own: ~own.steps.terminated),
            is_step=joined(lambda own: own.steps.ahead > 0),
        )

    def _clipped(self, rewards: Array) -> Array:
        return np.sign(rewards) if self._settings.clip_rewards else rewards

    def _reward_scale(self, agent: int) -> float:
        """Rare rewards have a tiny mean, so for them it is the spread that counts."""
        moments = self.networks[agent].reward_moments
        scale = max(moments.mean.item() / _TYPICAL_REWARD, math.sqrt(moments.variance.item()))
        scale = max(scale, self._largest_found[agent] / _LARGEST_FOUND)
        return scale if scale and self._settings.scale_rewards else 1.0

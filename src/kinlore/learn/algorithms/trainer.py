"""A group's learning: rollouts and updates, and the state that lets them be cut anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from kinlore.base.seeds import TRAINING, derive_seed, stream, twin_seeds
from kinlore.base.tensors import Array, prefixed, section
from kinlore.config.settings import Hyperparameters
from kinlore.corpus.discovery import from_arrays, to_arrays
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import BatchEnv
from kinlore.learn.algorithms.hyperparameters import HyperparameterTensors
from kinlore.learn.algorithms.imitation import Demonstrations, Shown
from kinlore.learn.algorithms.ppo import Streams, Updater
from kinlore.learn.collect.device_stepper import DeviceStepper
from kinlore.learn.collect.episode_stats import EpisodeStats, Sums
from kinlore.learn.collect.episodes import resume_episodes, save_episodes
from kinlore.learn.collect.rollout_buffer import RolloutBuffer, collect
from kinlore.learn.collect.stepper import HostStepper, Stepper
from kinlore.learn.device import CPU, Compute
from kinlore.learn.networks.actor_critic import build_network
from kinlore.learn.transfer import download, upload


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentConfig:
    """What an agent learns with, apart from its own state."""

    seed: int
    hyperparameters: Hyperparameters
    steps_lived: int = 0  # At the start.
    baseline: Baseline = Baseline()  # noqa: RUF009 (frozen)
    most_reported: int = 0


class Trainer:
    """`env` has `learner.num_envs` rows for each agent. The agents share nothing else."""

    def __init__(
        self, env: BatchEnv, configs: Sequence[AgentConfig], compute: Compute = CPU
    ) -> None:
        self.env, self._configs, self._compute = env, configs, compute
        settings = env.recipe.settings
        self._settings, self._rows = settings.learner, env.rows.reshape(len(configs), -1)
        self.network = network = build_network(
            env.recipe, derive_seed(settings.seed, "first weights")
        )
        network.widen(len(configs))
        network.to(compute.device).precision = compute.precision
        rates = HyperparameterTensors.of(
            [config.hyperparameters for config in configs], compute.device
        )
        self.updater = Updater(network, settings.learner, rates, env.recipe.pulse)
        self.stats = [EpisodeStats(config.baseline, config.most_reported) for config in configs]
        self.steps_taken = 0  # By each agent.
        self.replay_steps = 0
        self._demonstrations: Demonstrations | None = None
        self._open: list[dict[str, Array]] = [{} for _ in configs]  # The episodes under way.
        self._memory = network.blank_memories(self._rows.shape[1])
        self._stepper: Stepper | None = None
        self.seeds = twin_seeds(settings.seed) if env.recipe.facts.twin else TRAINING

    def imitate(self, shown: Sequence[Shown]) -> None:
        if any(shown):
            gammas = [config.hyperparameters.gamma for config in self._configs]
            self._demonstrations = Demonstrations(self.env.recipe, self.network, shown, gammas)

    def next_rollout(self, steps_left: int) -> int:
        """Return each agent's steps in its next rollout. A tiny last one would only add noise."""
        usual, copies = self._settings.rollout_size, self._settings.num_envs
        return usual if steps_left >= 2 * usual else -(-steps_left // copies) * copies

    def learn_once(self, steps: int) -> None:
        """Have each agent play `steps` steps, and learn from them."""
        # The streams follow from steps lived, so a checkpoint needs no generator's state.
        rngs, watch, encoder = self._streams(), self.env.recipe.watch, self.network.encoder
        is_first = self._stepper is None and encoder.lacks_statistics()
        with watch.phase("acting"):
            rollout = self.collect(steps, rngs)
        with watch.phase("learning"):
            if is_first:  # It acted on blank inputs, at random, as a new policy does on any.
                encoder.update_statistics([part.flatten(1, 2) for part in rollout.observations])
            metrics = self.updater.update(rollout, self._demonstrations, rngs)
        for agent, agent_stats in enumerate(self.stats):
            agent_stats.count({name: float(values[agent]) for name, values in metrics.items()})
        self.steps_taken += steps

    def collect(self, steps: int, rngs: Streams) -> RolloutBuffer:
        self._stepper = self._stepper or self._start()
        return collect(
            self._stepper, self.network, self._memory, steps // self._settings.num_envs, rngs,
            seeds=self.seeds, lives_end=self.env.recipe.settings.atari.episodic_life,
        )  # fmt: skip

    def states(self) -> list[dict[str, Array]]:
        """Return each agent's checkpoint."""
        if self._stepper and self.env.recipe.replays:
            self._stepper.update_env()
            self._open = [save_episodes(self.env, rows) for rows in self._rows]
        networks, optimisers = self.network.arrays(), self.updater.optimiser.arrays()
        memories = download(self._memory)
        return [
            {
                **prefixed("network", networks[agent]),
                **prefixed("optimiser", optimisers[agent]),
                **prefixed("episodes", self._open[agent]),
                "history/memory": memories[agent].copy(),
                "history/running_returns": self.updater.targets.running_returns[agent],
                "history/recent_returns": np.array(agent_stats.judge.recent_returns, np.float64),
            }
            for agent, agent_stats in enumerate(self.stats)
        ]

    def load_states(self, states: Sequence[Mapping[str, Array]]) -> None:
        def stacked(name: str) -> Array:
            return np.stack([arrays[f"history/{name}"] for arrays in states])

        self.network.load_arrays([section("network", arrays) for arrays in states])
        self.updater.optimiser.load_arrays([section("optimiser", arrays) for arrays in states])
        if self.env.recipe.replays:
            self._open = [section("episodes", arrays) for arrays in states]
        self._memory = upload(stacked("memory"), self._compute.device)
        self.updater.targets.running_returns = stacked("running_returns")
        for agent_stats, arrays in zip(self.stats, states, strict=True):
            agent_stats.judge.recent_returns.clear()
            agent_stats.judge.recent_returns.extend(arrays["history/recent_returns"].tolist())

    def forget_episodes(self) -> None:
        self._open = [{} for _ in self._configs]

    def agent_stats_contents(self) -> tuple[dict[str, Array], list[Sums]]:
        arrays: dict[str, Array] = {}
        for agent, agent_stats in enumerate(self.stats):
            arrays |= prefixed(f"successes/{agent}", to_arrays(agent_stats.successes))
        return arrays, [agent_stats.sums for agent_stats in self.stats]

    def add_to_stats(self, arrays: Mapping[str, Array], sums: Sequence[Sums]) -> None:
        for agent, agent_stats in enumerate(self.stats):
            agent_stats.add(from_arrays(section(f"successes/{agent}", arrays)), sums[agent])

    def trained_names(self) -> list[str]:
        """Return the arrays of a checkpoint that gradients change, as opposed to statistics."""
        parameters = self.network.named_parameters(remove_duplicate=False)
        return [f"network/{name}" for name, parameter in parameters if parameter.requires_grad]

    def _streams(self, *purpose: str) -> Streams:
        return [stream(c.seed, c.steps_lived + self.steps_taken, *purpose) for c in self._configs]

    def _start(self) -> Stepper:
        """Go on with the episodes that were open, since one may outlast a whole generation."""
        env, device, agents = self.env, self._compute.device, len(self._configs)
        is_new = np.zeros(env.size, bool)
        for rows, saved, rng in zip(self._rows, self._open, self._streams("start"), strict=True):
            if len(new := resume_episodes(env, rows, saved) if saved else rows):
                env.reset(new, rng.integers(self.seeds.start, self.seeds.stop, len(new)))
                is_new[new] = True
        self.replay_steps = env.steps_taken
        self._memory = torch.where(upload(is_new, device).view(agents, -1, 1), 0.0, self._memory)
        if self._compute.hosts_twin and isinstance(env, TwinBatch):
            return DeviceStepper(env, agents, device, self._note_episodes, self.seeds)
        return HostStepper(env, agents, device, self._note_episodes)

    def _note_episodes(self, rows: Array) -> None:
        for row in rows.tolist():
            self.stats[row // self._settings.num_envs].note_episode(self.env, row)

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
from kinlore.learn.algorithms.hyperparameters import Rates
from kinlore.learn.algorithms.imitation import Demonstrations, Shown
from kinlore.learn.algorithms.ppo import Streams, Updater
from kinlore.learn.collect.device_stepper import DeviceArena
from kinlore.learn.collect.episode_stats import Sums, Tally
from kinlore.learn.collect.episodes import resume_episodes, save_episodes
from kinlore.learn.collect.rollout_buffer import Rollout, collect
from kinlore.learn.collect.stepper import Arena, HostArena
from kinlore.learn.device import CPU, Compute
from kinlore.learn.networks.actor_critic import build_network
from kinlore.learn.transfer import download, upload


@dataclass(frozen=True, slots=True, kw_only=True)
class Course:
    """What an agent learns with, apart from its own state."""

    seed: int
    hyperparameters: Hyperparameters
    steps_lived: int = 0  # At the start.
    baseline: Baseline = Baseline()  # noqa: RUF009 (frozen)
    most_reported: int = 0


class Trainer:
    """`env` has `learner.num_envs` rows for each course. The agents share nothing else."""

    def __init__(self, env: BatchEnv, courses: Sequence[Course], compute: Compute = CPU) -> None:
        self.env, self._courses, self._compute = env, courses, compute
        settings = env.recipe.settings
        self._settings, self._rows = settings.learner, env.rows.reshape(len(courses), -1)
        self.network = network = build_network(
            env.recipe, derive_seed(settings.seed, "first weights")
        )
        network.widen(len(courses))
        network.to(compute.device).precision = compute.precision
        rates = Rates.of([course.hyperparameters for course in courses], compute.device)
        self.updater = Updater(network, settings.learner, rates, env.recipe.pulse)
        self.tallies = [Tally(course.baseline, course.most_reported) for course in courses]
        self.steps_taken = 0  # By each agent.
        self.replay_steps = 0
        self._demonstrations: Demonstrations | None = None
        self._open: list[dict[str, Array]] = [{} for _ in courses]  # The episodes under way.
        self._memory = network.blank_memories(self._rows.shape[1])
        self._arena: Arena | None = None
        self.seeds = twin_seeds(settings.seed) if env.recipe.facts.twin else TRAINING

    def imitate(self, shown: Sequence[Shown]) -> None:
        if any(shown):
            gammas = [course.hyperparameters.gamma for course in self._courses]
            self._demonstrations = Demonstrations(self.env.recipe, self.network, shown, gammas)

    def next_rollout(self, steps_left: int) -> int:
        """Return each agent's steps in its next rollout. A tiny last one would only add noise."""
        usual, copies = self._settings.rollout_size, self._settings.num_envs
        return usual if steps_left >= 2 * usual else -(-steps_left // copies) * copies

    def learn_once(self, steps: int) -> None:
        """Have each agent play `steps` steps, and learn from them."""
        # The streams follow from steps lived, so a checkpoint needs no generator's state.
        rngs, watch, encoder = self._streams(), self.env.recipe.watch, self.network.encoder
        is_first = self._arena is None and encoder.lacks_statistics()
        with watch.phase("acting"):
            rollout = self.collect(steps, rngs)
        with watch.phase("learning"):
            if is_first:  # It acted on blank inputs, at random, as a new policy does on any.
                encoder.update_statistics([part.flatten(1, 2) for part in rollout.observations])
            metrics = self.updater.update(rollout, self._demonstrations, rngs)
        for agent, tally in enumerate(self.tallies):
            tally.count({name: float(values[agent]) for name, values in metrics.items()})
        self.steps_taken += steps

    def collect(self, steps: int, rngs: Streams) -> Rollout:
        self._arena = self._arena or self._start()
        return collect(
            self._arena, self.network, self._memory, steps // self._settings.num_envs, rngs,
            seeds=self.seeds, lives_end=self.env.recipe.settings.atari.episodic_life,
        )  # fmt: skip

    def states(self) -> list[dict[str, Array]]:
        """Return each agent's checkpoint."""
        if self._arena and self.env.recipe.replays:
            self._arena.update_env()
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
                "history/recent_returns": np.array(tally.judge.recent_returns, np.float64),
            }
            for agent, tally in enumerate(self.tallies)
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
        for tally, arrays in zip(self.tallies, states, strict=True):
            tally.judge.recent_returns.clear()
            tally.judge.recent_returns.extend(arrays["history/recent_returns"].tolist())

    def forget_episodes(self) -> None:
        self._open = [{} for _ in self._courses]

    def tally_contents(self) -> tuple[dict[str, Array], list[Sums]]:
        arrays: dict[str, Array] = {}
        for agent, tally in enumerate(self.tallies):
            arrays |= prefixed(f"successes/{agent}", to_arrays(tally.successes))
        return arrays, [tally.sums for tally in self.tallies]

    def add_to_tallies(self, arrays: Mapping[str, Array], sums: Sequence[Sums]) -> None:
        for agent, tally in enumerate(self.tallies):
            tally.add(from_arrays(section(f"successes/{agent}", arrays)), sums[agent])

    def trained_names(self) -> list[str]:
        """Return the arrays of a checkpoint that gradients change, as opposed to statistics."""
        parameters = self.network.named_parameters(remove_duplicate=False)
        return [f"network/{name}" for name, parameter in parameters if parameter.requires_grad]

    def _streams(self, *purpose: str) -> Streams:
        return [stream(c.seed, c.steps_lived + self.steps_taken, *purpose) for c in self._courses]

    def _start(self) -> Arena:
        """Go on with the episodes that were open, since one may outlast a whole generation."""
        env, device, agents = self.env, self._compute.device, len(self._courses)
        is_new = np.zeros(env.size, bool)
        for rows, saved, rng in zip(self._rows, self._open, self._streams("start"), strict=True):
            if len(new := resume_episodes(env, rows, saved) if saved else rows):
                env.reset(new, rng.integers(self.seeds.start, self.seeds.stop, len(new)))
                is_new[new] = True
        self.replay_steps = env.steps_taken
        self._memory = torch.where(upload(is_new, device).view(agents, -1, 1), 0.0, self._memory)
        if self._compute.hosts_twin and isinstance(env, TwinBatch):
            return DeviceArena(env, agents, device, self._note_episodes, self.seeds)
        return HostArena(env, agents, device, self._note_episodes)

    def _note_episodes(self, rows: Array) -> None:
        for row in rows.tolist():
            self.tallies[row // self._settings.num_envs].note_episode(self.env, row)

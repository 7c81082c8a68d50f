"""What every algorithm provides, and the bookkeeping that lets its learning be cut anywhere."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinlore.base.seeds import TRAINING, stream, twin_seeds
from kinlore.base.tensors import Array, prefixed, section
from kinlore.config.settings import Hyperparameters
from kinlore.corpus.discovery import from_arrays, to_arrays
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.saved_states import DISTANCE
from kinlore.learn.algorithms.demonstrations import Demonstrations, Replays
from kinlore.learn.backend import Backend, Fused
from kinlore.learn.collect.backward import BackwardStarts, path_to_follow
from kinlore.learn.collect.episode_stats import EpisodeStats, Sums
from kinlore.learn.collect.episodes import resume_episodes, save_episodes
from kinlore.learn.policy import Policy

Streams = Sequence[np.random.Generator]  # One for each agent.
States = Sequence[Mapping[str, Array]]  # Each agent's arrays.

_LEAST_SCHEDULED = 0.01  # A budget can be overrun, and those steps should still teach.


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentConfig:
    """What an agent learns with, apart from its own state."""

    seed: int
    hyperparameters: Hyperparameters
    steps_lived: int = 0  # At the start.
    lived_at_end: int | None = None  # When the study's budget will be spent. Schedules need it.
    baseline: Baseline = Baseline()  # noqa: RUF009 (frozen)
    most_reported: int = 0


class Trainer(ABC):
    """`env` has `learner.num_envs` rows for each agent. The agents share nothing else."""

    def __init__(self, env: BatchEnv, configs: Sequence[AgentConfig], backend: Backend) -> None:
        self.env, self._configs, self.backend = env, configs, backend
        settings = env.recipe.settings
        self._settings, self._rows = settings.learner, env.rows.reshape(len(configs), -1)
        self.stats = [EpisodeStats(config.baseline, config.most_reported) for config in configs]
        self.steps_taken = self.replay_steps = 0  # The first is each agent's.
        self.open_episodes: list[dict[str, Array]] = [{} for _ in configs]
        self.backward: list[BackwardStarts] = []
        self._distances = np.zeros(len(configs))  # Of those starts, from their path's end.
        self.seeds = twin_seeds(settings.seed) if env.recipe.facts.twin else TRAINING

    @staticmethod
    @abstractmethod
    def policy(recipe: EnvRecipe, networks: States) -> Policy: ...

    def _imitate(self, demonstrations: Demonstrations) -> None:
        """An algorithm that wants the bare replays overrides `imitate` instead."""
        raise NotImplementedError

    @abstractmethod
    def trained_names(self) -> list[str]:
        """Return the arrays of a checkpoint that gradients change, as opposed to statistics."""

    @abstractmethod
    def _learn(self, steps: int, rngs: Streams) -> Mapping[str, Any]:
        """Have each agent play `steps` steps and learn. Return each metric's value for each."""

    @abstractmethod
    def _arrays(self) -> States: ...

    @abstractmethod
    def _load_arrays(self, states: States) -> None: ...

    def imitate(self, replays: Sequence[Replays]) -> None:
        if any(replays):
            gammas = [config.hyperparameters.gamma for config in self._configs]
            self._imitate(Demonstrations(self.env.recipe, replays, gammas))
        for agent, (config, shown) in enumerate(zip(self._configs, replays, strict=True)):
            if path := path_to_follow(self.env.recipe, config.baseline, shown):
                distance = self._distances[agent : agent + 1]
                self.backward.append(BackwardStarts(self.env, self._rows[agent], distance, *path))

    def next_rollout(self, steps_left: int) -> int:
        """Return each agent's steps in its next rollout. A tiny last one would only add noise."""
        usual, copies = self._settings.rollout_size, self._settings.num_envs
        return usual if steps_left >= 2 * usual else -(-steps_left // copies) * copies

    def scheduled(self) -> list[Hyperparameters]:
        """Return each agent's hyperparameters for its next rollout."""
        study, learner, now = self.env.recipe.settings, self._settings, []
        schedules = {"lr": learner.lr_schedule, "clip_range": learner.clip_schedule}
        falling = [name for name, schedule in schedules.items() if schedule == "linear"]
        for config in self._configs:
            own = config.hyperparameters
            if falling and config.lived_at_end is not None:
                left = config.lived_at_end - config.steps_lived - self.steps_taken
                share = max(left * study.population.size / study.env_steps, _LEAST_SCHEDULED)
                own = own.model_copy(update={n: getattr(own, n) * min(share, 1) for n in falling})
            now.append(own)
        return now

    def learn_once(self, steps: int) -> None:
        metrics = self._learn(steps, self._streams())
        for agent, stats in enumerate(self.stats):
            stats.count({name: float(values[agent]) for name, values in metrics.items()})
        self.steps_taken += steps
        for starts in self.backward:
            self.replay_steps, starts.replay_steps = self.replay_steps + starts.replay_steps, 0

    def states(self) -> list[dict[str, Array]]:
        """Return each agent's checkpoint."""
        own = self._arrays()
        if self.env.steps_taken and self.env.recipe.replays:
            self.open_episodes = [save_episodes(self.env, rows) for rows in self._rows]
        for episodes, distance in zip(self.open_episodes, self._distances, strict=True):
            episodes |= {DISTANCE: np.array([distance])} if episodes and distance else {}
        returns = [np.array(stats.judge.recent_returns, np.float64) for stats in self.stats]
        return [
            {**arrays, **prefixed("episodes", episodes), "history/recent_returns": recent}
            for arrays, episodes, recent in zip(own, self.open_episodes, returns, strict=True)
        ]

    def load_states(self, states: States) -> None:
        self._load_arrays(states)
        if self.env.recipe.replays:
            self.open_episodes = [section("episodes", arrays) for arrays in states]
            self._distances[:] = [own.get(DISTANCE, [0])[0] for own in self.open_episodes]
        for stats, arrays in zip(self.stats, states, strict=True):
            stats.judge.recent_returns.clear()
            stats.judge.recent_returns.extend(arrays["history/recent_returns"].tolist())

    def stats_contents(self) -> tuple[dict[str, Array], list[Sums]]:
        arrays: dict[str, Array] = {}
        for agent, stats in enumerate(self.stats):
            arrays |= prefixed(f"successes/{agent}", to_arrays(stats.successes))
        return arrays, [stats.sums for stats in self.stats]

    def add_to_stats(self, arrays: Mapping[str, Array], sums: Sequence[Sums]) -> None:
        for agent, stats in enumerate(self.stats):
            stats.add(from_arrays(section(f"successes/{agent}", arrays)), sums[agent])

    def _streams(self, *purpose: str) -> Streams:
        """They follow from steps lived, so a checkpoint needs no generator's state."""
        return [stream(c.seed, c.steps_lived + self.steps_taken, *purpose) for c in self._configs]

    def _start_episodes(self) -> Array:
        """Go on with those that were open, which may outlast a generation. Flag the new rows."""
        env, is_new, rngs = self.env, np.zeros(self.env.size, bool), self._streams("start")
        for rows, saved, rng in zip(self._rows, self.open_episodes, rngs, strict=True):
            if len(new := resume_episodes(env, rows, saved) if saved else rows):
                env.reset(new, rng.integers(self.seeds.start, self.seeds.stop, len(new)))
                is_new[new] = True
        self.replay_steps = env.steps_taken
        return is_new

    def _note_episodes(self, rows: Array) -> None:
        helped = {row for starts in self.backward for row in starts.rows.tolist()}
        for row in rows.tolist():
            if row not in helped:
                self.stats[row // self._settings.num_envs].note_episode(self.env, row)


def trainer_class(recipe: EnvRecipe, backend: Backend) -> type[Trainer]:
    traits = recipe.settings.learner.traits
    name = traits.fused_trainer if isinstance(backend, Fused) else traits.trainer
    return pkgutil.resolve_name(f"{__package__}.{name}")

"""One agent's learning: rollouts and updates, and the state that lets them be cut anywhere."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kinlore.base.seeds import TRAINING, consecutive_seeds, derive_seed, stream
from kinlore.base.tensors import Array, prefixed, section
from kinlore.config.settings import Hyperparameters
from kinlore.corpus.choose import Judge
from kinlore.corpus.discovery import Discovery, record
from kinlore.corpus.survey import BEATS_RANDOM, Baseline
from kinlore.envs.batch import BatchEnv
from kinlore.learn.episodes import resume_episodes, save_episodes
from kinlore.learn.imitation import Demonstrations
from kinlore.learn.network import build_network
from kinlore.learn.ppo import PPO
from kinlore.learn.rollout import collect

# A twin takes its layouts from slow, real resets, so it trains on a pool that a slot can keep.
_TWIN_SEEDS = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class Course:
    """What an agent learns with, apart from its own state."""

    seed: int
    hyperparameters: Hyperparameters
    baseline: Baseline
    most_reported: int


class Trainer:
    def __init__(self, env: BatchEnv, course: Course) -> None:
        self._env, self._course = env, course
        settings = env.recipe.settings
        self.network = build_network(env.recipe, derive_seed(settings.seed, "first weights"))
        learner = settings.learner.model_copy(update=course.hyperparameters.plain())
        self.ppo = PPO(self.network, learner, env.recipe.pulse)
        self.successes: deque[Discovery] = deque(maxlen=course.most_reported)
        self.sums: dict[str, list[float]] = {}  # Each metric's total and count.
        self._judge = Judge(course.baseline, [])
        self._open: dict[str, Array] = {}  # The episodes under way.
        self._memory = self.network.blank_memories(env.size)
        self._started = False
        self._seeds = TRAINING
        if env.recipe.facts.twin:
            self._seeds = consecutive_seeds(TRAINING, _TWIN_SEEDS, settings.seed, "layouts")

    def learn_once(self, lived: int, target: int, demonstrations: Demonstrations | None) -> int:
        """Do one rollout and update, and return the steps taken."""
        env, usual = self._env, self.ppo.settings.rollout_steps
        # The stream follows from steps lived, so a checkpoint needs no generator's state.
        rng = stream(self._course.seed, lived)
        if not self._started:
            self._start(stream(self._course.seed, lived, "start"))
        left = -(-(target - lived) // env.size)
        steps = usual if left >= 2 * usual else left  # A tiny last batch would only add noise.
        rollout = collect(
            env, self.network, self._memory, steps, rng, lambda rows: self._restart(rows, rng)
        )
        self._count(self.ppo.update(rollout, demonstrations, rng))
        return steps * env.size

    def state(self) -> dict[str, Array]:
        if self._started and self._env.recipe.replays:
            self._open = save_episodes(self._env)
        return {
            **prefixed("network", self.network.arrays()),
            **prefixed("optimiser", self.ppo.optimiser.arrays()),
            **prefixed("episodes", self._open),
            "history/memory": self._memory.copy(),
            "history/running_returns": self.ppo.running_returns,
            "history/recent_returns": np.array(self._judge.recent_returns, np.float64),
        }

    def metrics(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in sorted(self.sums.items())}
        if "success" in means:  # Many environments mention success only when it happens.
            means["success"] = self.sums["success"][0] / self.sums["return"][1]
        return means

    def trained_names(self) -> list[str]:
        """Return the arrays of `state` that gradients change, as opposed to statistics."""
        parameters = self.network.named_parameters(remove_duplicate=False)
        return [f"network/{name}" for name, parameter in parameters if parameter.requires_grad]

    def load_state(self, arrays: Mapping[str, Array]) -> None:
        self.network.load_arrays(section("network", arrays))
        self.ppo.optimiser.load_arrays(section("optimiser", arrays))
        self._open = section("episodes", arrays) if self._env.recipe.replays else {}
        self._memory = arrays["history/memory"].copy()
        self.ppo.running_returns = arrays["history/running_returns"]
        self._judge = Judge(self._course.baseline, arrays["history/recent_returns"].tolist())

    def _start(self, rng: np.random.Generator) -> None:
        """Go on with the episodes that were open, since one may outlast a whole generation."""
        env, self._started = self._env, True
        if len(rows := resume_episodes(env, self._open) if self._open else env.rows):
            self._reset(rows, rng)
            self._memory[rows] = 0

    def _restart(self, rows: Array, rng: np.random.Generator) -> None:
        for row in rows.tolist():
            measures = self._env.measures(row)
            self._count(
                measures | {BEATS_RANDOM: self._course.baseline.is_success(measures["return"])}
            )
            if self._judge.is_worth_reporting(measures["return"]):
                self.successes.append(record(self._env, row))
        self._reset(rows, rng)

    def _reset(self, rows: Array, rng: np.random.Generator) -> None:
        self._env.reset(rows, rng.integers(self._seeds.start, self._seeds.stop, len(rows)))

    def _count(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            total, count = self.sums.get(name, (0.0, 0))
            self.sums[name] = [total + value, count + 1]

"""The `learn` unit trains a group of agents."""

import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from kinlore.base.errors import WorkError, printable
from kinlore.base.sizes import GB, MB
from kinlore.base.tensors import LEARNED_SECTIONS, Array, unpack
from kinlore.config.environment import EnvFacts
from kinlore.config.fused import why_not_fused
from kinlore.config.record import Record
from kinlore.config.sac import buffer_bytes
from kinlore.config.settings import Hyperparameters, Settings
from kinlore.corpus.random_baseline import BEATS_RANDOM, Baseline
from kinlore.envs.codec import action_dtype, allocate
from kinlore.units.kinds.base import (
    DISCOVERIES_FILE,
    OLDEST_CAPABILITY,
    PYTHON_BYTES,
    PYTORCH_BYTES,
    FileName,
    Files,
    Hash,
    Manifest,
    Needs,
    Task,
    checked_claims,
    checkpoint_file,
    weight_bytes,
)
from kinlore.units.kinds.weight_checks import checked_checkpoint

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


_ROLLOUT_COPIES = 4  # Samples and batches.
_BUFFERS_IN_MEMORY = 5  # A replay buffer is copied as it is read and saved.
_BUFFERS_ON_DISK = 4  # The input, a checkpoint and the one that replaces it, and the output.
_SNAPSHOT_BYTES = 64 * 1024
_CAPABILITIES = {"bfloat16": 8.0, "float16": 7.0}
_MOST_METRICS = 200


class AgentSpec(Record):
    """One agent of a `learn` unit."""

    name: FileName
    seed: int
    start_env_steps: int
    target_env_steps: int
    lived_at_end: int | None = None  # Its line's steps when the study's budget will be spent.
    hyperparameters: Hyperparameters
    parent: Hash | None  # None only for the founder, made from the study's seed or from `weights`.
    weights: Hash | None = None  # Replaces the network and optimiser of the parent.
    corpus: Hash | None = None


class LearnResult(Manifest):
    kind: Literal["learn"] = "learn"
    metrics: dict[str, dict[str, float]] = Field(default_factory=dict)  # Each agent's means.


class LearnTask(Task):
    result, label, needs_torch, shareable = LearnResult, "learning", True, True

    kind: Literal["learn"] = "learn"
    agents: tuple[AgentSpec, ...]
    baseline: Baseline = Baseline()
    most_reported: int = 0

    @classmethod
    def uses_torch(cls, settings: Settings, facts: EnvFacts) -> bool:
        learner = settings.learner
        return learner.device.startswith("cuda") or bool(why_not_fused(learner, facts))

    @classmethod
    def needs(cls, settings: Settings, facts: EnvFacts, network_bytes: int) -> Needs:
        learner, weights = settings.learner, weight_bytes(settings, network_bytes)
        agents = min(settings.population.group_size, settings.population.size)
        tensors = weights + agents * learner.rollout_size * _step_bytes(facts) * _ROLLOUT_COPIES
        buffers = agents * buffer_bytes(learner, facts)
        # The fused path needs as much once, while its kernels are compiled.
        memory, on_gpu = PYTORCH_BYTES + tensors, learner.device.startswith("cuda")
        each_other = memory if learner.traits.runs_copies else PYTHON_BYTES
        return Needs(
            memory=memory + (learner.processes - 1) * each_other + _BUFFERS_IN_MEMORY * buffers,
            disk=8 * MB + weights + _BUFFERS_ON_DISK * buffers,
            gpu_memory=(GB + tensors) * on_gpu,
            compute_capability=_CAPABILITIES.get(learner.precision, OLDEST_CAPABILITY) * on_gpu,
        )

    def inputs(self) -> list[str]:
        return [blob for a in self.agents for blob in (a.parent, a.weights, a.corpus) if blob]

    def cores(self, conf: "UnitConf") -> int:
        """A twin is too quick to be worth another process."""
        learner = conf.settings.learner
        spreads = learner.traits.runs_copies or not conf.facts.twin
        return learner.processes if conf.steps and spreads else 1

    def is_complete(self, conf: "UnitConf", result: LearnResult) -> bool:
        names = [spec.name for spec in self.agents]
        has_all = all(checkpoint_file(name) in result.files for name in names)
        return result.env_steps == conf.steps and list(result.metrics) == names and has_all

    def check(self, files: Mapping[str, dict[str, Array]], read: Callable[[str], bytes]) -> None:
        for spec in self.agents:
            arrays = files[checkpoint_file(spec.name)]
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise WorkError(f"The weights of {spec.name} hold NaN or infinity.", "diverged")
            if spec.parent and _shapes(arrays) != _shapes(unpack(read(spec.parent))[0]):
                problem = f"The weights of {spec.name} do not have their parent's shapes."
                raise WorkError(problem, "corrupt_file")

    def validated(
        self, conf: "UnitConf", result: LearnResult, files: Files, inputs: Files
    ) -> tuple[Manifest, Files]:
        kept: Files = {}
        for spec in self.agents:
            name = checkpoint_file(spec.name)
            kept[name], is_assigned = checked_checkpoint(conf, spec, files[name], inputs)
            if (name := discoveries_file(spec.name)) in files:
                steps = spec.target_env_steps - spec.start_env_steps
                kept[name] = checked_claims(
                    conf, files[name], is_assigned, self.most_reported, steps
                )
        metrics = {name: _metrics(conf, given) for name, given in result.metrics.items()}
        return LearnResult(
            metrics=metrics, device=printable(result.device or "")[:40] or None
        ), kept

    def most_bytes(self, conf: "UnitConf", network_bytes: int) -> int:
        settings, action = conf.settings, conf.facts.action
        action_bytes, copies = (
            action.width * action_dtype(action).itemsize,
            settings.learner.num_envs,
        )
        lived = max(spec.target_env_steps for spec in self.agents)
        episode = min(settings.max_episode_steps, lived) * action_bytes
        copy = episode + _step_bytes(conf.facts) + _SNAPSHOT_BYTES
        agent = 4 * network_bytes + (copies + 1) * copy + 64 * self.most_reported
        agent += buffer_bytes(settings.learner, conf.facts, conf.steps / len(self.agents))
        return len(self.agents) * agent + conf.steps * action_bytes + MB

    def credit(self, settings: Settings, steps: int, network_bytes: int) -> float:
        """One for a thousand steps, and as much again for each pass over 100,000 weights."""
        passes = 1 if settings.learner.traits.single_step else settings.learner.epochs
        return steps / 1000 * (1 + passes * network_bytes / 400_000)


def discoveries_file(agent: str) -> str:
    return f"{agent}.{DISCOVERIES_FILE}"


def _metrics(conf: "UnitConf", given: Mapping[str, float]) -> dict[str, float]:
    """Only two steer anything, and those are held to what an episode can give."""
    settings = conf.settings
    known = {"return", "success", "length", BEATS_RANDOM, *settings.info_keys}
    bounds = {"length": (1, settings.max_episode_steps), BEATS_RANDOM: (0, 1)}
    metrics, learners = {}, rf"novelty|{settings.learner.algorithm}/[a-z_]{{1,30}}"
    for name, value in list(given.items())[:_MOST_METRICS]:
        if math.isfinite(value) and (name in known or re.fullmatch(learners, name)):
            low, high = bounds.get(name, (-1e30, 1e30))
            metrics[name] = float(min(max(value, low), high))
    return metrics


def _shapes(arrays: dict[str, Array]) -> dict[str, tuple[int, ...]]:
    return {name: a.shape for name, a in arrays.items() if name.startswith(LEARNED_SECTIONS)}


def _step_bytes(facts: EnvFacts) -> int:
    return sum(part.nbytes for part in allocate(facts.parts, 1))

"""Train briefly on the first visible GPU: compare with the CPU, and measure the speed."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from kinlore.base import nvidia
from kinlore.base.errors import WorkError
from kinlore.config.environment import Source
from kinlore.config.resolve import check, resolve
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.describe import describe
from kinlore.envs.make import make_env
from kinlore.envs.registry import open_batch
from kinlore.learn import device
from kinlore.learn.algorithms.trainer import AgentConfig, Trainer, trainer_class
from kinlore.learn.backend import for_learning
from kinlore.units.host_checks import GpuTest

_ENV = "MiniGrid-KeyCorridorS6R3-v0"
_LAYOUTS = range(64)  # The CPU draws them, and that is not what is measured.
_MOST_DIFFERENCE = 0.02
_SAMPLE_SECONDS = 0.1


class _Workload(NamedTuple):
    agents: int
    copies: int
    minibatch: int
    seconds: float = 0.0


# The first has enough steps and minibatches for each graph to be captured, checked and replayed.
_COMPARED = _Workload(2, 16, 64)
_ON_GPU, _ON_CPU = _Workload(8, 1024, 4096, 10.0), _Workload(1, 64, 512, 2.0)


def run_gpu_test(pulse: Callable[[], None]) -> GpuTest:
    try:
        difference = _difference_from_cpu(pulse)
        if not difference <= _MOST_DIFFERENCE:
            return GpuTest(problem=f"its update differs from the CPU's by {difference:.1%}")
        trainer = _trainer(_ON_GPU, pulse, device="cuda")
        speed, utilisation = measure(trainer, _ON_GPU.seconds)
    except (WorkError, device.OutOfMemory) as error:
        return GpuTest(problem=str(error).strip().partition("\n")[0].rstrip("."))
    return GpuTest(
        difference=difference,
        steps_per_second=speed,
        cpu_steps_per_second=measure(_trainer(_ON_CPU, pulse, device="cpu"), _ON_CPU.seconds)[0],
        utilisation_percent=utilisation,
        device=str(trainer.backend),
        remark=trainer.backend.remark,
    )


def measure(trainer: Trainer, seconds: float) -> tuple[float, float | None]:
    """Return steps a second, and the first visible card's utilisation if its driver gives that."""
    size = trainer.env.recipe.settings.learner.rollout_size
    trainer.learn_once(size)  # It draws the layouts, and captures the graphs.
    with _utilisation() as samples:
        began, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - began < seconds:
            trainer.learn_once(size)
            steps += size * len(trainer.stats)
        speed = steps / (time.perf_counter() - began)
    return speed, statistics.fmean(samples) if samples else None


def _difference_from_cpu(pulse: Callable[[], None]) -> float:
    """Both have the same weights, seeds and noise, so they play the same episodes."""
    changes = []
    for backend in (device.CPU, None):
        trainer = _trainer(_COMPARED, pulse, backend, device="cuda", precision="float32")
        before = _weights(trainer)
        trainer.learn_once(trainer.env.recipe.settings.learner.rollout_size)
        changes.append(_weights(trainer) - before)
    return float(np.linalg.norm(changes[1] - changes[0]) / np.linalg.norm(changes[0]))


def _weights(trainer: Trainer) -> Any:
    names = trainer.trained_names()
    return np.concatenate([state[name].ravel() for state in trainer.states() for name in names])


def _trainer(
    work: _Workload, pulse: Callable[[], None], backend: device.Compute | None = None, **more: str
) -> Trainer:
    learner = {"num_envs": work.copies, "minibatch_size": work.minibatch, "rollout_steps": 32}
    given = {"env": _ENV, "learner.epochs": 1}
    given |= {f"learner.{key}": value for key, value in (learner | more).items()}
    with make_env(check(given), Source()) as env:
        facts = describe(env)
    recipe = EnvRecipe(resolve(given, facts), Source(), facts, pulse=pulse)
    hyperparameters = recipe.settings.learner.hyperparameters()
    configs = [AgentConfig(seed=n, hyperparameters=hyperparameters) for n in range(work.agents)]
    chosen = backend or for_learning(recipe, work.agents)
    batch = open_batch(recipe, work.agents * work.copies)
    trainer = trainer_class(recipe, chosen)(batch, configs, chosen)
    trainer.seeds = _LAYOUTS
    return trainer


@contextmanager
def _utilisation() -> Iterator[list[int]]:
    samples, done = list[int](), threading.Event()

    def watch(card: nvidia.Card) -> None:
        while not done.wait(_SAMPLE_SECONDS):
            if (percent := nvidia.usage(card).get("gpu_percent")) is not None:
                samples.append(percent)

    for card in nvidia.visible_cards()[:1]:
        threading.Thread(target=watch, args=(card,), daemon=True).start()
    try:
        yield samples
    finally:
        done.set()

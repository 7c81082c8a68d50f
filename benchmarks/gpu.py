"""A group on a twin, wholly on a GPU: steps per second, with CUDA graphs and without.

The host's count of episodes limits that speed, and is measured without a GPU too.
"""

import argparse
import statistics
import time

import numpy as np
import torch
from cases import KEYCORRIDOR, WIDE, Settings
from duel import heading, ratios, row, spread
from ours import recipe_for

from kinlore.base.tensors import Array
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import Outcome
from kinlore.envs.registry import open_batch
from kinlore.learn.algorithms.trainer import AgentConfig, Trainer, trainer_class
from kinlore.learn.collect.bulk_episodes import note_rollout
from kinlore.learn.collect.episode_stats import EpisodeStats
from kinlore.learn.device import choose
from kinlore.units.runners.gpu_check import measure

AGENTS, COPIES, STEPS, REPORTED, ROUNDS = 16, 1024, 32, 16, 3


def on_gpu(given: Settings, graphs: bool) -> Trainer:
    large = {"learner.num_envs": COPIES, "learner.minibatch_size": 8 * COPIES}
    recipe = recipe_for(given | large | {"learner.device": "cuda"})
    compute, hyperparameters = choose(recipe, AGENTS), recipe.settings.learner.hyperparameters()
    compute.capture = compute.capture if graphs else None
    configs = [
        AgentConfig(seed=seed, hyperparameters=hyperparameters, most_reported=REPORTED)
        for seed in range(AGENTS)
    ]
    return trainer_class(recipe, compute)(open_batch(recipe, AGENTS * COPIES), configs, compute)


def measure_card() -> None:
    name = torch.cuda.get_device_name()
    heading(name, "Steps/s", "Against no graphs", "Utilisation", "Target")
    for given, target in ((WIDE, "-"), (KEYCORRIDOR, "2,000,000")):
        captured, eager = on_gpu(given, graphs=True), on_gpu(given, graphs=False)
        rounds = [(*measure(captured, 3), measure(eager, 3)[0]) for _ in range(ROUNDS)]
        rates, busy, eager_rates = zip(*rounds, strict=True)
        gain = spread(ratios(rates, eager_rates), ".1f")
        used = "-" if None in busy else f"{statistics.fmean(busy):.0f}%"
        row(f"{given['env']}, {AGENTS} x {COPIES}", spread(rates), gain, used, target)
        if captured.backend.remark:
            print(captured.backend.remark)


def one_by_one(
    env: TwinBatch, stats: list[EpisodeStats], actions: Array, outcome: Outcome, seeds: Array
) -> None:
    for step, results in enumerate(zip(*outcome, strict=True)):
        env.note_actions(env.rows, actions[step, :, None])
        ended = np.flatnonzero(env.note_outcome(env.rows, Outcome(*results)).ended)
        for each in ended.tolist():
            stats[each // COPIES].note_episode(env, each)
        env.note_reset(ended, seeds[step, ended])


def measure_counting() -> None:
    heading("The host's count of episodes", "Steps/s", "Against one by one")
    rng, shape = np.random.default_rng(0), (STEPS, AGENTS * COPIES)
    env = open_batch(recipe_for(KEYCORRIDOR), shape[1])
    for length in (10, 100):
        won, actions = rng.random(shape) < 1 / length, rng.integers(7, size=shape)
        outcome = Outcome(won * rng.random(shape), won, np.zeros(shape, bool))
        rates = {note_rollout: [], one_by_one: []}
        for count in [*rates] * ROUNDS:
            stats = [EpisodeStats(Baseline(threshold=0.0), REPORTED) for _ in range(AGENTS)]
            env.note_reset(env.rows, env.rows)
            began = time.process_time()
            count(env, stats, actions, outcome, actions)
            rates[count].append(won.size / (time.process_time() - began))
        gain = spread(ratios(*rates.values()), ".1f")
        row(f"MiniGrid, episodes of {length} steps, all won", spread(rates[note_rollout]), gain)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    measure_counting()
    if torch.cuda.is_available():
        measure_card()
    else:
        print("\nThere is no GPU here, so its rows are not measured.")


if __name__ == "__main__":
    main()

"""What one agent has to report of a unit: its metrics and its successes."""

from collections import deque
from collections.abc import Iterable, Mapping

from kinlore.corpus.discovery import Discovery, record
from kinlore.corpus.random_baseline import BEATS_RANDOM, Baseline
from kinlore.corpus.retention import Judge
from kinlore.envs.batch import BatchEnv

Sums = dict[str, list[float]]  # Each metric's total and count.


class EpisodeStats:
    def __init__(self, baseline: Baseline, most_reported: int) -> None:
        self.baseline, self.judge = baseline, Judge(baseline, [])
        self.successes: deque[Discovery] = deque(maxlen=most_reported)
        self.sums: Sums = {}

    def note_episode(self, env: BatchEnv, row: int) -> None:
        measures = env.measures(row)
        self.count(measures | {BEATS_RANDOM: self.baseline.is_success(measures["return"])})
        if self.successes.maxlen and self.judge.is_worth_reporting(measures["return"]):
            self.successes.append(record(env, row))

    def count(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            sums = self.sums.setdefault(name, [0.0, 0])
            sums[0] += value
            sums[1] += 1

    def metrics(self) -> dict[str, float]:
        means = {name: total / count for name, (total, count) in sorted(self.sums.items())}
        if "success" in means:  # Many environments mention success only when it happens.
            means["success"] = self.sums["success"][0] / self.sums["return"][1]
        return means

    def add(self, successes: Iterable[Discovery], sums: Sums) -> None:
        self.successes.extend(successes)
        for name, (total, count) in sums.items():
            own = self.sums.get(name, [0.0, 0])
            self.sums[name] = [own[0] + total, own[1] + count]

    def clear(self) -> None:
        self.successes.clear()
        self.sums = {}

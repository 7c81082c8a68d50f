"""Random play, which shows what counts as a success."""

import numpy as np

from kinlore.base.seeds import TRAINING
from kinlore.base.tensors import Array
from kinlore.corpus.explore.cells import CellSizes, ObservationSample
from kinlore.envs.batch import BatchEnv

BEATS_RANDOM = "beats_random"  # The metric: the share of episodes that were successes.

_SUCCESS_PERCENTILE = 90
_EASY_SUCCESS_RATE = 0.02


class Baseline(CellSizes):
    """What random play achieves."""

    threshold: float | None = None  # A success is a finished episode with a higher return.
    success_rate: float = 0.0
    runner_up: float | None = None  # The highest return below the threshold.
    has_chance: bool = False  # Whether steps, and not only resets, draw random numbers.
    plateau: bool = False  # Whether its usual return is the threshold itself: rewards are sparse.
    same_start: bool = False  # Whether the seed seems to make no difference.
    new_copies: bool = False  # Whether only a new instance replays.

    @property
    def easy(self) -> bool:
        """Whether agents will come upon successes sooner than scouts would."""
        if self.plateau and not self.has_chance:
            return False
        return self.threshold is None or self.success_rate >= _EASY_SUCCESS_RATE

    def settled(self) -> "Baseline":
        """Count random play's best as a success, for when scouts could find nothing better."""
        if self.runner_up is None:
            return self
        lowered = {"threshold": self.runner_up, "runner_up": None, "plateau": False}
        return self.model_copy(update=lowered | {"success_rate": _EASY_SUCCESS_RATE})

    def is_success(self, total: float) -> bool:
        # The margin keeps rounding in a sum of equal rewards from passing as progress.
        return self.threshold is None or total > self.threshold + 1e-9 * (1 + abs(self.threshold))

    def is_earned(self, total: float) -> bool:
        """Whether the return of an unfinished episode is a success, and not just costs unpaid."""
        return total > 0 and self.is_success(total)


def training_seeds(rng: np.random.Generator, count: int, within: range = TRAINING) -> Array:
    return rng.integers(within.start, within.stop, count)


def play_randomly(env: BatchEnv, rng: np.random.Generator, steps: int) -> Baseline:
    env.reset(env.rows, training_seeds(rng, env.size))
    returns: list[float] = []
    sample = ObservationSample(env)
    sample.note(env.rows)
    while (left := steps - env.steps_taken) > 0:
        rows = env.rows[:left]
        outcome = env.step(rows, env.actions.random(rng, len(rows), env.masks_of(rows)))
        sample.note(rows)
        if len(ended := rows[outcome.ended]):
            returns += env.returns[ended].tolist()
            env.reset(ended, training_seeds(rng, len(ended)))
    sizes = sample.sizes().model_dump()
    if not steps:
        return Baseline(**sizes)
    threshold = np.percentile(returns or env.returns, _SUCCESS_PERCENTILE)
    baseline = Baseline(threshold=float(threshold), **sizes)
    successes = sum(map(baseline.is_success, returns))
    runner_up = max((total for total in returns if total < threshold), default=None)
    return baseline.model_copy(
        update={"success_rate": successes / max(len(returns), 1), "runner_up": runner_up}
        | {"plateau": bool(returns and np.median(returns) == threshold)}
    )

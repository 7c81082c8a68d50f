"""Random play, which shows what counts as a success and whether the environment replays."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from gymnasium.utils.seeding import np_random

from kinlore.base.seeds import TRAINING
from kinlore.base.tensors import Array
from kinlore.config.record import Record
from kinlore.corpus.cells import cell_widths, vector_values
from kinlore.corpus.discovery import Discovery, record
from kinlore.corpus.replay import replay_in_place
from kinlore.envs.adapter import stream_state
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.open import open_batch, open_real

BEATS_RANDOM = "beats_random"  # The metric: the share of episodes that were successes.

_SUCCESS_PERCENTILE = 90
_EASY_SUCCESS_RATE = 0.02
_CHECKED_EPISODES = 8
_CHECKED_STEPS = 200
_MOST_SAMPLES = 2_000_000


class Baseline(Record):
    """What random play achieves."""

    threshold: float | None = None  # A success is a finished episode with a higher return.
    success_rate: float = 0.0
    runner_up: float | None = None  # The highest return below the threshold.
    has_chance: bool = False  # Whether steps, and not only resets, draw random numbers.
    plateau: bool = False  # Whether its usual return is the threshold itself: rewards are sparse.
    same_start: bool = False  # Whether the seed seems to make no difference.
    cell_widths: tuple[float, ...] = ()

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
        return self.model_copy(
            update={
                "threshold": self.runner_up,
                "runner_up": None,
                "plateau": False,
                "success_rate": _EASY_SUCCESS_RATE,
            }
        )

    def is_success(self, total: float) -> bool:
        # The margin keeps rounding in a sum of equal rewards from passing as progress.
        return self.threshold is None or total > self.threshold + 1e-9 * (1 + abs(self.threshold))

    def is_earned(self, total: float) -> bool:
        """Whether the return of an unfinished episode is a success, and not just costs unpaid."""
        return total > 0 and self.is_success(total)


@dataclass(frozen=True, slots=True)
class ReplayCheck:
    problem: str | None
    steps: int
    has_chance: bool = False
    same_start: bool = False


def training_seeds(rng: np.random.Generator, count: int, within: range = TRAINING) -> Array:
    return rng.integers(within.start, within.stop, count)


def play_randomly(env: BatchEnv, rng: np.random.Generator, steps: int) -> Baseline:
    env.reset(env.rows, training_seeds(rng, env.size))
    returns: list[float] = []
    samples = [vector_values(env, env.rows)]
    while (left := steps - env.steps_taken) > 0:
        rows = env.rows[:left]
        outcome = env.step(rows, env.actions.random(rng, len(rows), env.masks_of(rows)))
        if len(samples) * samples[0].size < _MOST_SAMPLES:
            samples.append(vector_values(env, rows))
        if len(ended := rows[outcome.ended]):
            returns += env.returns[ended].tolist()
            env.reset(ended, training_seeds(rng, len(ended)))
    widths = tuple(cell_widths(np.concatenate(samples)))
    if not steps:
        return Baseline(cell_widths=widths)
    threshold = np.percentile(returns or env.returns, _SUCCESS_PERCENTILE)
    baseline = Baseline(threshold=float(threshold), cell_widths=widths)
    successes = sum(map(baseline.is_success, returns))
    runner_up = max((total for total in returns if total < threshold), default=None)
    return baseline.model_copy(
        update={"success_rate": successes / max(len(returns), 1), "runner_up": runner_up}
        | {"plateau": bool(returns and np.median(returns) == threshold)}
    )


def check_replay(recipe: EnvRecipe, rng: np.random.Generator) -> ReplayCheck:
    """Play episodes one after another in one copy, then each again in a new, real copy.

    That catches randomness from outside the seed, and state that survives a reset.
    """
    recipe = dataclasses.replace(recipe, replays=False)
    played: list[tuple[Discovery, list[int]]] = []
    with open_batch(recipe, 1) as env:
        for seed in training_seeds(rng, _CHECKED_EPISODES):
            env.reset(env.rows, [seed])
            seen, ended = [_observed(env, env.rows)[0][0]], False
            while not ended and len(seen) <= _CHECKED_STEPS:
                ended = env.step(env.rows, env.actions.random(rng, 1, env.masks)).ended[0]
                seen.append(_observed(env, env.rows)[0][0])
            played.append((record(env, 0), seen))
    with open_real(recipe, len(played)) as again:
        again.reset(again.rows, [episode.seed for episode, _ in played])
        streams_after_reset = again.random_streams()
    with open_real(recipe, len(played)) as again:
        traces = replay_in_place(again, [episode for episode, _ in played], _observed)
        has_chance = again.random_streams() != streams_after_reset
    unused = [stream_state(np_random(episode.seed)[0]) for episode, _ in played]
    draws = has_chance or streams_after_reset not in (unused, [])
    steps = env.steps_taken + again.steps_taken
    for (episode, seen), trace in zip(played, traces, strict=True):
        pairs = enumerate(zip(seen, trace.watched[0], strict=False))
        step = next((step for step, (first, second) in pairs if first != second), None)
        if step is not None:
            return ReplayCheck(
                f"seed {episode.seed} gave another observation at step {step}", steps
            )
        if trace.objection(episode, again):
            return ReplayCheck(f"seed {episode.seed} gave another return or ending", steps)
    starts = {seen[0] for _, seen in played}
    return ReplayCheck(None, steps, has_chance, same_start=len(starts) == 1 and not draws)


def _observed(env: BatchEnv, rows: Array) -> list[Array]:
    return [BatchEnv.state_keys(env, rows)]  # By observation, even in a twin.

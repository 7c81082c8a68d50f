"""Let an agent's policy play, to find the seeds and states where it needs an example."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinlore.corpus.discovery import Discovery
from kinlore.corpus.explore.go_explore import Guide
from kinlore.corpus.random_baseline import Baseline
from kinlore.corpus.retention import WANDERING
from kinlore.envs.batch import BatchEnv

_FROM_THE_START = 0.75


class Trial(NamedTuple):
    solved: int
    # For each seed on which it failed, its actions up to where a search should take over.
    weak_spots: list[Discovery]


def try_policy(
    env: BatchEnv, guide: Guide, baseline: Baseline, seeds: Sequence[int],
    rng: np.random.Generator,
) -> Trial:  # fmt: skip
    """Play one episode from each seed, of which there may be as many as rows."""
    rows = played = env.rows[: len(seeds)]
    env.reset(rows, seeds)
    solved = np.zeros(len(rows), bool)
    for _ in range(WANDERING * guide.reach):
        ended = env.step(rows, guide.act(len(seeds))[rows]).ended
        if ended.any():
            solved[rows[ended]] = [baseline.is_success(t) for t in env.returns[rows[ended]]]
            if not len(rows := rows[~ended]):
                break
    failed = played[~solved]
    # Its own states teach it to recover (arXiv 1011.0686), and the start not to need that.
    cuts = rng.integers(env.lengths[failed]) * (rng.random(len(failed)) >= _FROM_THE_START)
    spots = [
        Discovery(seeds[row], env.actions_of(row)[:cut], 0.0)
        for row, cut in zip(failed.tolist(), cuts.tolist(), strict=True)
    ]
    return Trial(int(solved.sum()), spots)

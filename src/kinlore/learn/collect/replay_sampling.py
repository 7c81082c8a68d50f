"""Draw steps from a replay buffer, some of them with goals chosen in hindsight."""

from typing import NamedTuple

import numpy as np

from kinlore.envs.codec import Observations
from kinlore.envs.goals import Goals
from kinlore.learn.collect.replay_buffer import ReplayBuffer, Steps


class Drawn(NamedTuple):
    steps: Steps
    following: Observations
    relabelled: int = 0


def draw(
    buffer: ReplayBuffer, count: int, rng: np.random.Generator, goals: Goals | None, share: float
) -> Drawn:
    """Give `share` of the steps a goal that their episode went on to achieve (arXiv 1707.01495)."""
    rows = rng.integers(buffer.size, size=count)
    steps, following = buffer.steps(rows), buffer.observations(rows + 1)
    chosen = np.flatnonzero((steps.ahead > 0) & (rng.random(count) < share)) if goals else rows[:0]
    if not goals or not len(chosen):
        return Drawn(steps, following)
    achieved, desired = following[goals.achieved][chosen], steps.observations[goals.desired][chosen]
    wished = buffer.part(goals.achieved, rows[chosen] + 1 + rng.integers(steps.ahead[chosen]))
    before, after = goals.rewards(achieved, desired), goals.rewards(achieved, wished)
    # Where a wrapper or a cost of acting changed the reward, another goal's cannot be told.
    known = np.isclose(before, steps.rewards[chosen], rtol=1e-3, atol=1e-5)
    # An episode that ended at its goal would have gone on for another.
    for_goal = goals.terminations(achieved, desired) | (before > after)
    terminated = goals.terminations(achieved, wished) | (steps.terminated[chosen] & ~for_goal)
    chosen = chosen[known]
    steps.observations[goals.desired][chosen] = following[goals.desired][chosen] = wished[known]
    steps.rewards[chosen], steps.terminated[chosen] = after[known], terminated[known]
    return Drawn(steps, following, len(chosen))

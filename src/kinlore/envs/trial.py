"""Take a few random steps, to see what kind of task an environment is."""

import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np

from kinlore.base.seeds import RANKING, stream
from kinlore.base.tensors import Array
from kinlore.config.environment import Trial
from kinlore.envs.backends.gymnasium_batch import GymnasiumBatch
from kinlore.envs.batch import EnvRecipe, Outcome

_STEPS = 64
_STEPS_IF_REPEATING = 400  # Hidden state shows only where an observation comes again.
_FEWEST_CHANGES, _FEWEST_SURPRISES, _LEAST_SURPRISING_SHARE = 8, 10, 0.1
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class _Step(NamedTuple):
    seen: int  # A hash of the observation before it.
    action: bytes
    reward: float
    length: int  # Of its episode, so far.
    terminated: bool
    calls: int


def take_trial(recipe: EnvRecipe) -> Trial:
    with GymnasiumBatch(replace(recipe, pulse=lambda: None), 1) as env:
        chance: list[bool] = []
        playing = _play(env, recipe, chance)
        steps = list(islice(playing, _STEPS))
        if len({step.seen for step in steps}) < 0.75 * _STEPS and not any(chance):
            steps += islice(playing, _STEPS_IF_REPEATING - _STEPS)
        scores_goals = env.instance(0).has_wrapper_attr("compute_reward")
    return Trial(
        steps=len(steps),
        rewards="shaped"
        if _is_shaped(steps)
        else "survival"
        if _pays_to_survive(steps)
        else "sparse",
        hides_state=not any(chance) and _surprises(steps),
        scores_goals=scores_goals,
        calls_per_step=median_low(step.calls for step in steps),
    )


def _play(env: GymnasiumBatch, recipe: EnvRecipe, chance: list[bool]) -> Iterator[_Step]:
    """Take each action twice. Note in `chance` whether each step drew random numbers."""
    rng = stream("trial")
    while True:
        env.reset(env.rows, rng.integers(RANKING.start, RANKING.stop, 1))
        ended, generators = False, _generator_states(env)
        while not ended:
            if not env.lengths[0] % 2:
                action = env.actions.random(rng, 1, env.masks)
            if not env.actions.legal(action, env.masks)[0]:
                action = env.actions.random(rng, 1, env.masks)
            seen = int(env.state_keys(env.rows)[0])
            outcome, calls = _counted_step(env, action)
            recipe.pulse()
            ended, reward = outcome.ended[0], float(outcome.rewards[0])
            chance.append(_generator_states(env) != generators)
            length, terminated = int(env.lengths[0]), bool(outcome.terminated[0])
            yield _Step(seen, action.tobytes(), reward, length, terminated, calls)


def _counted_step(env: GymnasiumBatch, action: Array) -> tuple[Outcome, int]:
    calls, outer = 0, sys.getprofile()

    def count(frame: Any, event: str, argument: Any) -> None:
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        return env.step(env.rows, action), calls
    finally:
        sys.setprofile(outer)


def _generator_states(env: GymnasiumBatch) -> bytes:
    base = env.instance(0).unwrapped
    own = [each for each in (base.np_random, *vars(base).values()) if isinstance(each, _GENERATORS)]
    return pickle.dumps([own, random.getstate(), np.random.get_state()])


def _is_shaped(steps: Sequence[_Step]) -> bool:
    """A cost on actions says nothing of where to go, so only equal actions are compared."""
    changes = [
        first.reward != second.reward
        for first, second in pairwise(steps)
        if first.action == second.action and second.length > 1
    ]
    return sum(changes) > max(len(changes) / 2, _FEWEST_CHANGES)


def _pays_to_survive(steps: Sequence[_Step]) -> bool:
    lengths = {step.length for step in steps if step.terminated}
    return len(lengths) > 1 and all(step.reward > 0 for step in steps if not step.terminated)


def _surprises(steps: Sequence[_Step]) -> bool:
    """Whether an observation and an action often earn another reward than they did before."""
    first: dict[tuple[int, bytes], float] = {}
    surprises = sum(first.setdefault((s.seen, s.action), s.reward) != s.reward for s in steps)
    return surprises >= max(_FEWEST_SURPRISES, _LEAST_SURPRISING_SHARE * (len(steps) - len(first)))

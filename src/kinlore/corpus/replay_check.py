"""Whether an environment replays from a seed and, if it does not, why."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from gymnasium.utils.seeding import np_random

from kinlore.base.errors import WorkError
from kinlore.base.seeds import TRAINING
from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery, record
from kinlore.corpus.replay import replay_in_place
from kinlore.envs.attributes import read_attributes
from kinlore.envs.backends.gymnasium_batch import GymnasiumBatch, stream_state
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.envs.registry import open_batch, open_real

_EPISODES, _STEPS = 8, 200
# What a physics engine keeps shows in few episodes, but early in them.
_ENGINE_EPISODES, _ENGINE_STEPS = 48, 5
_MOST_NAMED = 5
_SEEDING = (
    "A new instance differs too, so something besides the seed decides. To get a corpus, call "
    "super().reset(seed=seed) in reset, draw all randomness from self.np_random, and keep nothing "
    "in a global or a class's attribute"
)


@dataclass(frozen=True, slots=True)
class ReplayCheck:
    problem: str | None  # With its cause and what to do about it.
    steps: int = 0
    has_chance: bool = False
    same_start: bool = False
    new_copies: bool = False


class _Episode(NamedTuple):
    path: Discovery
    seen: list[int]  # A key for each observation.


class _Difference(NamedTuple):
    seed: int
    step: int | None  # Of the first observation that differs.

    def __str__(self) -> str:
        if self.step is None:
            return f"seed {self.seed} gave another return or ending"
        return f"seed {self.seed} gave another observation at step {self.step}"


def check_replay(
    recipe: EnvRecipe, rng: np.random.Generator, seeds: Sequence[int] = TRAINING
) -> ReplayCheck:
    """Play episodes one after another in one copy, then each again in a new, real copy.

    That catches randomness from outside the seed, and state that survives a reset.
    """
    return _Checker(replace(recipe, replays=False), rng, seeds).run()


def with_new_copies(recipe: EnvRecipe) -> EnvRecipe:
    return replace(recipe, facts=recipe.facts.model_copy(update={"new_copies": True}))


class _Checker:
    def __init__(self, recipe: EnvRecipe, rng: np.random.Generator, seeds: Sequence[int]) -> None:
        self._recipe, self._rng, self._allowed_seeds, self._steps = recipe, rng, seeds, 0
        self._seeds = self._draw_seeds(_EPISODES)

    def _draw_seeds(self, count: int) -> list[int]:
        allowed = self._allowed_seeds
        return [allowed[index] for index in self._rng.integers(len(allowed), size=count).tolist()]

    def run(self) -> ReplayCheck:
        with self._counted(open_batch(self._recipe, 1)) as env:
            played = self._play(env, self._seeds, _STEPS)
            difference, check = self._side_by_side(played)
            if isinstance(env, GymnasiumBatch):
                difference = difference or self._check_engine(env)
                check = self._find_cause(env, difference) if difference else check
            elif difference:
                check = ReplayCheck(f"{difference}. The installed package has other rules")
        return replace(check, steps=self._steps)

    def _check_engine(self, env: GymnasiumBatch) -> _Difference | None:
        if not read_attributes(env.instance(0)).has_hidden:
            return None
        seeds = self._draw_seeds(_ENGINE_EPISODES)
        return _difference(env, self._play(env, seeds, _ENGINE_STEPS)[::-1])

    def _find_cause(self, used: GymnasiumBatch, difference: _Difference) -> ReplayCheck:
        fresh = with_new_copies(self._recipe)
        with self._counted(open_real(fresh, 1)) as env:
            played = self._play(env, self._seeds, _STEPS)
            if _difference(env, played):
                return ReplayCheck(f"{difference}. {_SEEDING}")
            streams = _global_streams()
            self._play(env, self._seeds[:1], _STEPS)
            draws_globally = _global_streams() != streams
        crowded, check = self._side_by_side(played)
        if crowded and draws_globally:
            return ReplayCheck(
                f"{difference}. Its copies share a global random generator. To get a corpus, draw "
                "all randomness from self.np_random"
            )
        if crowded:
            raise WorkError(
                f"Copies of {fresh.settings.env} disturb one another: it replays alone, but beside "
                f"other copies {crowded}. kinlore steps many side by side, so keep all state and "
                "random generators on self, not in a global or a class's attribute.",
                "env_error",
            )
        # What is kept may be meant, as a curriculum is, and a new instance would freeze that.
        kept = self._kept(used, difference.seed)
        if kept or difference.step == 0 or not read_attributes(used.instance(0)).has_hidden:
            where = f" in {', '.join(kept[:_MOST_NAMED])}" if kept else ""
            return ReplayCheck(
                f"{difference}. A new instance does replay, so state survives reset{where}. To "
                "get a corpus, have reset set that anew"
            )
        return replace(check, new_copies=True)

    def _kept(self, used: GymnasiumBatch, seed: int) -> list[str]:
        """Return the attributes that tell a used copy from new ones, after the same reset."""
        with GymnasiumBatch(self._recipe, 2) as new:
            new.reset(new.rows, [seed, seed])
            first, second = (read_attributes(new.instance(row)).digests for row in range(2))
        used.reset(used.rows, [seed])
        own, cursors, _ = read_attributes(used.instance(0))
        return [n for n in first if first[n] == second.get(n) != own.get(n)] or cursors

    def _play(self, env: BatchEnv, seeds: Sequence[int], steps: int) -> list[_Episode]:
        played = []
        for seed in seeds:
            env.reset(env.rows, [seed])
            seen, ended = [_observed(env, env.rows)[0][0]], False
            while not ended and len(seen) <= steps:
                ended = env.step(env.rows, env.actions.random(self._rng, 1, env.masks)).ended[0]
                seen.append(_observed(env, env.rows)[0][0])
            played.append(_Episode(record(env, 0), seen))
        return played

    def _side_by_side(self, played: list[_Episode]) -> tuple[_Difference | None, ReplayCheck]:
        with open_real(self._recipe, len(played)) as again:
            again.reset(again.rows, self._seeds)
            streams_after_reset = again.random_streams()
        with self._counted(open_real(self._recipe, len(played))) as again:
            difference = _difference(again, played)
            has_chance = again.random_streams() != streams_after_reset
        unused = [stream_state(np_random(seed)[0]) for seed in self._seeds]
        draws = has_chance or streams_after_reset not in (unused, [])
        same_start = len({episode.seen[0] for episode in played}) == 1 and not draws
        return difference, ReplayCheck(None, has_chance=has_chance, same_start=same_start)

    @contextmanager
    def _counted(self, env: BatchEnv) -> Iterator[BatchEnv]:
        with env:
            yield env
        self._steps += env.steps_taken


def _difference(env: BatchEnv, played: Sequence[_Episode]) -> _Difference | None:
    for start in range(0, len(played), env.size):
        some = played[start : start + env.size]
        traces = replay_in_place(env, [episode.path for episode in some], _observed)
        for (path, seen), trace in zip(some, traces, strict=True):
            pairs = enumerate(zip(seen, trace.watched[0], strict=False))
            step = next((step for step, (first, second) in pairs if first != second), None)
            if step is not None or trace.objection(path, env):
                return _Difference(path.seed, step)
    return None


def _observed(env: BatchEnv, rows: Array) -> list[Array]:
    return [BatchEnv.state_keys(env, rows)]  # By observation, even in a twin.


def _global_streams() -> list[object]:
    torch = sys.modules.get("torch")
    return [
        random.getstate(),
        repr(np.random.get_state()),
        torch and torch.get_rng_state().numpy().tobytes(),
    ]

"""Curves and final scores across studies, grouped over seeds."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from kinlore.config.record import Record
from kinlore.coordinator.reports.status import read_generations, state_of
from kinlore.coordinator.store import agent_store, corpus_store, problems
from kinlore.coordinator.store.study import Study
from kinlore.population.statistics import score_interval

_MOST_CURVE_POINTS = 100
_SEED_IN_NAME = re.compile(r"-s\d+(?=(-[0-9a-f]{6})?$)")


class Estimate(Record):
    mean: float
    interval: tuple[float, float] | None  # 95%, over seeds. None for one seed, or equal returns.


class StudyResult(Record):
    name: str
    seed: int
    state: str
    env_steps: int
    seconds: float
    scores: dict[str, float]  # Of the best agent.
    curve: tuple[tuple[int, float], ...]  # (env_steps, the best agent's return) by generation.
    curve_runs_high: bool  # Whether it was stored with the scores that won the rankings.
    versions: dict[str, str]
    older_environment: str | None


class Group(Record):
    """Studies that differ only in their seed."""

    name: str
    env: str
    older_environment: str | None  # Says so, if its scores may not be of today's.
    seeds: int  # How many of its studies count.
    scores: dict[str, Estimate]
    curve: tuple[tuple[int, Estimate], ...]
    studies: tuple[StudyResult, ...]


def compare(studies: Iterable[Study]) -> list[Group]:
    members: dict[tuple[str, int], list[Study]] = {}
    repeats = Counter[tuple[str, int]]()
    for study in studies:
        identity = {key: value for key, value in study.row.identity.items() if key != "seed"}
        given = [study.row.start, corpus_store.imports_hash(study), problems.version_of(study)]
        key = json.dumps([identity, study.settings.env_steps, given], sort_keys=True)
        # A second run of one seed is no new evidence, so it starts a group of its own.
        repeats[key, study.settings.seed] += 1
        members.setdefault((key, repeats[key, study.settings.seed]), []).append(study)
    return [_group(same[0].settings.env, list(map(_result, same))) for same in members.values()]


def _result(study: Study) -> StudyResult:
    best = agent_store.best(study)
    ranked = [generation for generation in read_generations(study) if generation.best_agent]
    return StudyResult(
        name=study.name,
        seed=study.settings.seed,
        state=state_of(study),
        env_steps=study.row.env_steps,
        seconds=round(study.row.seconds, 2),
        scores=best.scores if best else {},
        curve=tuple((g.env_steps, g.scalars["best/return"]) for g in ranked),
        curve_runs_high=any("ranking/return" not in g.scalars for g in ranked),
        versions=study.row.versions,
        older_environment=problems.caveat(study),
    )


def without_seed(name: str) -> str:
    return _SEED_IN_NAME.sub("", name)


def _group(env: str, studies: Sequence[StudyResult]) -> Group:
    # An unfinished study would drag the final score down, so it counts only if none is done.
    counted = [study for study in studies if study.state == "done"] or studies
    metrics = dict.fromkeys(metric for study in counted for metric in study.scores)
    stems = dict.fromkeys(without_seed(study.name) for study in studies)
    return Group(
        name=studies[0].name if len(studies) == 1 else ", ".join(stems),
        env=env,
        older_environment=studies[0].older_environment,
        seeds=len(counted),
        scores={m: _estimate(m, [s.scores[m] for s in counted if m in s.scores]) for m in metrics},
        curve=_mean_curve([np.array(study.curve) for study in counted if study.curve]),
        studies=tuple(studies),
    )


def _estimate(metric: str, values: Sequence[float]) -> Estimate:
    return Estimate(mean=fmean(values), interval=score_interval(metric, values))


def _mean_curve(curves: Sequence[Any]) -> tuple[tuple[int, Estimate], ...]:
    """Seeds close generations at different steps, so they are interpolated where all have data."""
    if not curves:
        return ()
    start, end = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    points = min(max(map(len, curves)), _MOST_CURVE_POINTS)
    grid = np.unique(np.linspace(min(start, end), end, points).round())
    values = np.array([np.interp(grid, curve[:, 0], curve[:, 1]) for curve in curves])
    return tuple(
        (int(steps), _estimate("return", column.tolist()))
        for steps, column in zip(grid, values.T, strict=True)
    )

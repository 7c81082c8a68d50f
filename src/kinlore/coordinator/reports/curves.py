"""Any metric of a study's generations as a curve, and the mean of such curves over seeds."""

from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
from sqlalchemy import Row, bindparam, select

from kinlore.config.record import Record
from kinlore.coordinator.store.schema import generations
from kinlore.coordinator.store.study import Study
from kinlore.population.statistics import score_interval

Curve = tuple[tuple[int | float, float], ...]
History = Sequence[Row[Any]]
_MOST_MEAN_POINTS = 100
_BEST = "best/"  # The best agent's scores go by their bare names.
_OF_DESIGNS = {"return": "problems/mean_return", "solved": "problems/solved"}

_ALL = (
    select(*generations.c["number", "env_steps", "seconds", "best_agent", "scalars"])
    .filter_by(study_id=bindparam("study"))
    .order_by(generations.c.number)
)
_SOME = _ALL.where(generations.c.number.in_(bindparam("numbers", expanding=True)))


class Axes(NamedTuple):
    metric: str = "return"  # If empty, each environment gets its `usual_metric`.
    against: Literal["steps", "seconds"] = "steps"
    most_points: int | None = None


USUAL = Axes()


class Estimate(Record):
    mean: float
    interval: tuple[float, float] | None  # 95%. None for one value, or equal returns.


def estimate(metric: str, values: Sequence[float]) -> Estimate:
    return _estimate(metric, tuple(values))


@lru_cache(maxsize=16_384)  # An open page asks for the same again every few seconds.
def _estimate(metric: str, values: tuple[float, ...]) -> Estimate:
    return Estimate(mean=fmean(values), interval=score_interval(metric, values))


def read_history(study: Study, most: int | None) -> History:
    """Return at most so many generations, evenly spread from the first to the last."""
    if most is None or study.row.generation <= most:
        return study.connection.execute(_ALL, {"study": study.id}).all()
    numbers = np.linspace(1, study.row.generation, most).round().astype(int).tolist()
    return study.connection.execute(_SOME, {"study": study.id, "numbers": numbers}).all()


def metrics_of(histories: Sequence[History]) -> tuple[str, ...]:
    keys = dict.fromkeys(key for history in histories for row in history for key in row.scalars)
    own = [key.removeprefix(_BEST) for key in keys if key.startswith(_BEST)]
    own += [name for name, key in _OF_DESIGNS.items() if key in keys]
    return (*own, *(key for key in keys if not key.startswith(_BEST)))


def usual_metric(histories: Sequence[History]) -> str:
    """Design studies count their solved problems, unless theirs have no such state."""
    ends = [design_scores(history) for history in histories if history]
    return "solved" if all(ends) and any(end.get("solved") for end in ends) else "return"


def design_scores(history: History) -> dict[str, float]:
    last = history[-1].scalars if history else {}
    return {name: last[key] for name, key in _OF_DESIGNS.items() if key in last}


def curve_of(history: History, axes: Axes) -> Curve:
    points, other = [], _OF_DESIGNS.get(axes.metric, axes.metric)
    for row in history:
        value = row.scalars.get(_BEST + axes.metric, row.scalars.get(other))
        if value is None and axes.metric == "success" and row.best_agent:
            value = 0.0  # Many environments mention success only when it happens.
        if value is not None:
            points.append((row.env_steps if axes.against == "steps" else row.seconds, value))
    return tuple(points)


def mean_curve(
    seeds: Sequence[tuple[Curve, bool]], axes: Axes
) -> tuple[tuple[int | float, Estimate], ...]:
    """Each curve comes with whether it is finished. If not, it counts as far as it goes.

    Seeds close generations at different times, so they are interpolated.
    """
    known = [(np.array(curve), is_done) for curve, is_done in seeds if curve]
    if not known:
        return ()
    start, end = max(c[0, 0] for c, _ in known), max(c[-1, 0] for c, _ in known)
    grid = np.linspace(start, end, min(max(len(c) for c, _ in known), _MOST_MEAN_POINTS))
    grid = np.unique(grid.round().astype(int) if axes.against == "steps" else grid)
    values = np.array(
        [np.interp(grid, c[:, 0], c[:, 1], right=c[-1, 1] if done else np.nan) for c, done in known]
    )
    return tuple(
        (x, estimate(axes.metric, column[~np.isnan(column)].tolist()))
        for x, column in zip(grid.tolist(), values.T, strict=True)
    )

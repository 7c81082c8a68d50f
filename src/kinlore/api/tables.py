"""Results and schedules as CSV."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kinlore.coordinator.reports.comparison import Group, StudyResult
from kinlore.coordinator.reports.csv_files import to_csv
from kinlore.coordinator.reports.curves import USUAL, Axes
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.study import Study

_RESULT_COLUMNS = (
    "group env study seed state kind metric env_steps value low high versions label seconds"
)
_Row = dict[str, Any]


def results_csv(
    groups: Sequence[Group],
    axes: Axes = USUAL,
    evaluated: Sequence[tuple[Group, Mapping[str, Any]]] = (),
) -> bytes:
    """One value to a row. A row without a study is its group's mean over seeds."""
    rows = []
    for group in groups:
        for point, estimate in _points(group, axes):
            rows.append(_of(group) | point | _value(estimate.mean, estimate.interval))
        for study in group.studies:
            rows += [_of(group, study) | p | {"value": value} for p, value in _points(study, axes)]
    for group, found in evaluated:
        by_name = {study.name: study for study in group.studies}
        for each in (found, *found.get("studies", ())):
            own = _of(group, by_name.get(each.get("study", "")))
            rows += [own | row for row in _evaluation_rows(each)]
    return to_csv(_RESULT_COLUMNS.split(), rows)


def _of(group: Group, study: StudyResult | None = None) -> _Row:
    row = {"group": group.name, "label": group.label, "env": group.env}
    if study is None:
        return row
    versions = "; ".join(f"{name} {version}" for name, version in study.versions.items())
    own: _Row = {"study": study.name, "seed": study.seed, "state": study.state}
    return row | own | {"versions": versions}


def _value(mean: float, interval: Sequence[float] | None) -> _Row:
    low, high = interval or (None, None)
    return {"value": mean, "low": low, "high": high}


def _points(result: Group | StudyResult, axes: Axes) -> Iterator[tuple[_Row, Any]]:
    spent = {"env_steps": result.env_steps, "seconds": result.seconds}
    for metric, value in result.scores.items():
        yield {"kind": "final", "metric": metric} | spent, value
    column = "env_steps" if axes.against == "steps" else "seconds"
    for x, value in result.curve:
        yield {"kind": "curve", "metric": axes.metric, column: x}, value


def _evaluation_rows(found: Mapping[str, Any]) -> Iterator[_Row]:
    kinds = {"evaluation": found, "baseline": found["baseline"], "difference": found["difference"]}
    for kind, part in kinds.items():
        for metric, mean in part["scores"].items() if part else ():
            yield {"kind": kind, "metric": metric} | _value(mean, part["intervals"][metric])


def schedule_csv(study: Study, agent_name: str | None) -> bytes:
    """Return the hyperparameters that an agent's line learned with, generation by generation."""
    line = agent_store.lineage(study, agent_store.find(study, agent_name))
    rows = [
        {"generation": child.generation, "agent": child.name, "start_env_steps": parent.steps_lived}
        | {"target_env_steps": child.steps_lived, **child.hyperparameters}
        for parent, child in itertools.pairwise(line)
        if child.steps_lived > parent.steps_lived  # A merge takes no steps.
    ]
    return to_csv(
        ["generation", "agent", "start_env_steps", "target_env_steps", *line[0].hyperparameters],
        rows,
    )

"""Results and schedules as CSV."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kinlore.coordinator.reports.comparison import Group, StudyResult
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.study import Study

_RESULT_COLUMNS = "group env study seed state kind metric env_steps value low high versions"


def results_csv(groups: Sequence[Group]) -> bytes:
    """One value to a row. A row without a study is its group's mean over seeds."""
    rows = []
    for group in groups:
        of_group = {"group": group.name, "env": group.env}
        for point, estimate in _points(group, None):
            low, high = estimate.interval or (None, None)
            rows.append(of_group | point | {"value": estimate.mean, "low": low, "high": high})
        for study in group.studies:
            versions = "; ".join(f"{name} {version}" for name, version in study.versions.items())
            own = {"study": study.name, "seed": study.seed, "state": study.state}
            for point, value in _points(study, study.env_steps):
                rows.append(of_group | own | point | {"value": value, "versions": versions})
    return to_csv(_RESULT_COLUMNS.split(), rows)


def _points(result: Group | StudyResult, end: int | None) -> Iterator[tuple[dict[str, Any], Any]]:
    for metric, value in result.scores.items():
        yield {"kind": "final", "metric": metric, "env_steps": end}, value
    for steps, value in result.curve:
        yield {"kind": "curve", "metric": "return", "env_steps": steps}, value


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


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value

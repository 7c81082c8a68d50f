"""Results and schedules as CSV."""

import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kinlore.coordinator.reports.comparison import Group, StudyResult
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.study import Study


def results_csv(groups: Sequence[Group]) -> bytes:
    """One value to a row. A row without a study is its group's mean over seeds."""
    rows = []
    for group in groups:
        estimates = [("final", metric, None, estimate) for metric, estimate in group.scores.items()]
        for kind, metric, steps, estimate in [
            *estimates,
            *(("curve", "return", *point) for point in group.curve),
        ]:
            low, high = estimate.interval or (None, None)
            rows.append(
                _row(group, None, kind, metric, steps, estimate.mean) | {"low": low, "high": high}
            )
        for study in group.studies:
            rows += [
                _row(group, study, "final", m, study.env_steps, v) for m, v in study.scores.items()
            ]
            rows += [_row(group, study, "curve", "return", *point) for point in study.curve]
    columns = [
        "group",
        "env",
        "study",
        "seed",
        "state",
        "kind",
        "metric",
        "env_steps",
        "value",
        "low",
        "high",
        "versions",
    ]
    return to_csv(columns, rows)


def _row(
    group: Group, study: StudyResult | None, kind: str, metric: str, steps: int | None, value: float
) -> dict[str, Any]:
    row = {
        "group": group.name,
        "env": group.env,
        "kind": kind,
        "metric": metric,
        "env_steps": steps,
        "value": value,
    }
    if study is None:
        return row
    versions = "; ".join(f"{package} {version}" for package, version in study.versions.items())
    return row | {
        "study": study.name,
        "seed": study.seed,
        "state": study.state,
        "versions": versions,
    }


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

"""Results and evaluations in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from kinlore.base.formatting import count, number
from kinlore.base.tables import table
from kinlore.coordinator.reports.comparison import Group
from kinlore.coordinator.reports.curves import Estimate
from kinlore.coordinator.reports.verdicts import (
    describe_estimate,
    describe_seeds,
    describe_value,
    winners,
)

Evaluation = Mapping[str, Any]


def describe_results(groups: Sequence[Group], metric: str = "return") -> str:
    metrics = _metrics(groups, metric)
    rows = [["settings", "studies", "environment", "seeds", "steps", "seconds"]]
    rows[0] += ["return [95% interval]", *metrics[1:]]
    for group in groups:
        spent = count(group.env_steps), number(group.seconds)
        seeds = describe_seeds([study.state for study in group.studies])
        row = [group.label if group.settings else "-", group.name, group.env, seeds]
        scores = [
            describe_estimate(m, group.scores.get(m), problems=group.problem_count) for m in metrics
        ]
        rows.append([*row, *spent, *scores])
    if not any(group.settings for group in groups):
        rows = [row[1:] for row in rows]
    versions = dict.fromkeys(
        ", ".join(f"{package} {version}" for package, version in study.versions.items())
        for group in groups
        for study in group.studies
    )
    notes = [*winners(groups), *(f"With {line}." for line in versions)]
    notes += [f"{g.name}: {g.older_environment}" for g in groups if g.older_environment]
    if high := [study.name for group in groups for study in group.studies if study.curve_runs_high]:
        notes.append(
            "An earlier kinlore stored the scores that won each ranking, so these studies' curves "
            f"run high: {', '.join(high)}."
        )
    return "\n".join([table(rows), "", *notes])


def describe_evaluations(
    evaluated: Sequence[tuple[Group, Evaluation]], changes: Sequence[str]
) -> str:
    groups, first = [group for group, _ in evaluated], evaluated[0][1]
    metrics = list(dict.fromkeys(metric for group in groups for metric in group.scores))
    rows = [["group", "interval over", *metrics]]
    for group, found in evaluated:
        over = f"{found['seeds']} seeds" if found["seeds"] > 1 else "episodes"
        rows.append([group.label, over, *_cells(found, metrics)])
        if baseline := found["baseline"]:
            rows.append([f"  {baseline['policy']}", "", *_cells(baseline, metrics)])
            rows.append(["  difference", "", *_cells(found["difference"], metrics, signed=True)])
    where = f", with {', '.join(changes)}" if changes else ""
    heading = f"Scored afresh on {_episodes(first)} for each study{where}:"
    return "\n".join([heading, table(rows), *winners(groups)])


def describe_evaluation(found: Evaluation) -> str:
    studies, played = found.get("studies", []), f"{_episodes(found)} of {found['env']}"
    if studies:
        lines = [f"The best agents of {found['label']}, over {len(studies)} seeds and {played}:"]
    else:
        lines = [f"{found['agent']} of {found['study']}, over {played}:"]
    several = bool(studies) or found["episodes"] > 1
    lines += _lines(found, several)
    if baseline := found["baseline"]:
        lines += [f"{baseline['policy']}, on the same episodes:", *_lines(baseline, several)]
        lines += ["The paired difference, agent minus baseline:"]
        lines += _lines(found["difference"], several, signed=True)
    if studies:
        rows = [["study", "agent", "return [95% interval]", *["difference"] * bool(baseline)]]
        for own in studies:
            gain = _cells(own["difference"], ["return"], signed=True) if baseline else []
            rows.append([own["study"], own["agent"], *_cells(own, ["return"]), *gain])
        lines += ["", "Those intervals are over seeds, and these over episodes:", table(rows, "  ")]
    return "\n".join(lines)


def _metrics(groups: Sequence[Group], chosen: str) -> list[str]:
    scored = [m for g in groups for m in (g.objective, "solved", chosen) if m in g.scores]
    return list(dict.fromkeys(["return", "success", *scored]))


def _episodes(found: Evaluation) -> str:
    return f"{found['episodes']:,} episode{'s' * (found['episodes'] > 1)}"


def _cells(found: Evaluation, metrics: Sequence[str], *, signed: bool = False) -> list[str]:
    known = {
        m: Estimate(mean=v, interval=found["intervals"][m]) for m, v in found["scores"].items()
    }
    return [describe_estimate(metric, known.get(metric), signed=signed) for metric in metrics]


def _lines(found: Evaluation, several: bool, *, signed: bool = False) -> list[str]:
    lines = []
    for name, value in found["scores"].items():
        interval = found["intervals"][name] or ()
        mean, *ends = (describe_value(name, each, signed=signed) for each in (value, *interval))
        line = f"  {name if name == 'success' else f'mean {name}'} {mean}"
        if ends:
            line += f" (95% interval {' to '.join(ends)})"
        elif name == "return" and several:
            line += " (the same in each, so there is no interval)"
        lines.append(line)
    return lines

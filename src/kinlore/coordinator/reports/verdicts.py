"""Scores, and which group won, in words."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from kinlore.base.formatting import count, number, percent
from kinlore.coordinator.reports.comparison import Group
from kinlore.coordinator.reports.curves import Estimate


def describe_value(metric: str, value: float | None, *, signed: bool = False) -> str:
    sign = "+" if signed and value and value > 0 else ""
    return sign + (percent if metric == "success" else number)(value)


def describe_estimate(
    metric: str,
    estimate: Estimate | dict[str, Any] | None,
    *,
    signed: bool = False,
    problems: int | None = None,
) -> str:
    if estimate is None:
        return "-"
    known = Estimate.model_validate(estimate)
    ends = ", ".join(describe_value(metric, end, signed=signed) for end in known.interval or ())
    whole = f" of {problems:,}" if metric == "solved" and problems else ""
    return (
        describe_value(metric, known.mean, signed=signed) + whole + (f" [{ends}]" if ends else "")
    )


def describe_seeds(states: Sequence[str]) -> str:
    unfinished = Counter(state for state in states if state != "done")
    others = ", ".join(f"{n} {state}" for state, n in unfinished.items())
    return f"{len(states)}" + (f" ({others})" if others else "")


def winners(groups: Sequence[Group]) -> list[str]:
    """Return a sentence or two for each problem that has two finished groups."""
    firsts = {group.problem: group for group in groups if group.rank == 1}
    return [_winner(firsts[g.problem], g, g.gap) for g in groups if g.rank == 2 and g.gap]


def _winner(first: Group, second: Group, gap: Estimate) -> str:
    metric = first.objective
    score = describe_value(metric, first.scores[metric].mean)
    if gap.mean == 0:
        tie = f"{first.label} and {second.label} tie, with a mean {metric} of {score}."
        return tie + _sooner(first, second)
    text = (
        f"{first.label} has the best mean {metric}, {score}, and leads {second.label} by "
        f"{describe_value(metric, abs(gap.mean))}"
    )
    if gap.interval is None:
        return f"{text}. An interval for that needs seeds whose scores differ, in both groups."
    low, high = gap.interval if first.minimize else (-gap.interval[1], -gap.interval[0])
    text += f" (95% interval {describe_value(metric, low)} to {describe_value(metric, high)})."
    return text if low > 0 else f"{text} That may be chance: more seeds would tell."


def _sooner(*tied: Group) -> str:
    """On a task with a highest score, that is all that tells two settings apart."""
    arrivals = []
    for group in (each for each in tied if each.plotted == each.objective):
        sign, final = -1 if group.minimize else 1, group.scores[group.objective].mean
        reached = (x for x, point in group.curve if sign * point.mean >= sign * final)
        arrivals += [(x, group.label) for x in islice(reached, 1)]
    if len({x for x, _ in arrivals}) < 2:
        return ""
    (early, label), (late, _) = sorted(arrivals)
    if isinstance(early, int):
        return f" {label} got there first, after {count(early)} steps against {count(int(late))}."
    return f" {label} got there first, after {number(early)} seconds against {number(late)}."

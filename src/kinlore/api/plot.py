"""Learning curves as a picture."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from kinlore.base.errors import InputError
from kinlore.coordinator.reports import curves
from kinlore.coordinator.reports.comparison import Group

_FORMATS = ("png", "svg", "pdf")
_MOST_PANELS = 24


def plot_results(groups: Sequence[Group], file: Path, shown: curves.Axes = curves.USUAL) -> bytes:
    """Draw a panel for each environment, in the format that the file's name asks for."""
    if (suffix := file.suffix.lower().removeprefix(".")) not in _FORMATS:
        raise InputError(f"Cannot plot to {file}. End its name in .{', .'.join(_FORMATS)}.")
    envs = list(dict.fromkeys(group.env for group in groups if group.curve))
    if not envs:
        raise InputError("There is nothing to plot: none of these studies has trained an agent.")
    if len(envs) > _MOST_PANELS:
        raise InputError(
            f"A plot holds up to {_MOST_PANELS} environments. Name the studies to show."
        )
    columns = min(len(envs), 3)
    rows = -(-len(envs) // columns)
    figure = Figure(figsize=(6 * columns, 4 * rows), layout="constrained")
    for index, env in enumerate(envs, 1):
        axes = figure.add_subplot(rows, columns, index)
        lines, labels = [], []
        for group in (group for group in groups if group.env == env and group.curve):
            steps, estimates = zip(*group.curve, strict=True)
            lines += axes.plot(
                steps, [e.mean for e in estimates], marker="." if len(steps) < 10 else ""
            )
            low, high = zip(*(e.interval or (math.nan, math.nan) for e in estimates), strict=True)
            axes.fill_between(steps, low, high, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
            seeds = sum(bool(study.curve) for study in group.studies)
            labels.append(f"{group.label} ({seeds} seed{'s' if seeds > 1 else ''})")
        for text in axes.legend(lines, labels, fontsize="small", frameon=False).get_texts():
            text.set_parse_math(False)
        axes.set_title(env, parse_math=False)
        by_steps = shown.against == "steps"
        axes.set_xlabel("environment steps (learning and scouting)" if by_steps else "seconds")
        is_score = any(s.agent and shown.metric in s.scores for g in groups for s in g.studies)
        axes.set_ylabel("best agent's mean " * is_score + shown.metric, parse_math=False)
        axes.set_xlim(left=0)
        axes.set_ylim(_shown_range([group for group in groups if group.env == env], axes))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    picture = io.BytesIO()
    figure.savefig(picture, format=suffix, dpi=150)
    return picture.getvalue()


def _shown_range(groups: Sequence[Group], axes: Axes) -> tuple[float, float]:
    """The band of a few seeds can be so wide that it would flatten the curves, so it is cut off."""
    values = [value for group in groups for study in group.studies for _, value in study.curve]
    (low, high), margin = axes.get_ylim(), (max(values) - min(values)) / 4 or math.inf
    return max(low, min(values) - margin), min(high, max(values) + margin)

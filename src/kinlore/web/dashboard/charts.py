"""Plotly figures from the documents. A chart with nothing to show is None."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from kinlore.base.sizes import GB, MB

Figure = dict[str, Any]
Items = Sequence[Mapping[str, Any]]
_COLOURS = ("#1f9d7a", "#e07b1a", "#4a80e8", "#c94fae", "#a88a2a", "#16a5c0", "#e0504f", "#8672e0")
COLOUR_COUNT = len(_COLOURS)
_DASHES = ("solid", "dash", "dashdot", "longdash")
_MOST_IN_LEGEND, _MOST_SINGLE_CURVES = 8, 24
_AXIS = {"gridcolor": "#8882", "zeroline": False, "automargin": True}
_LOOK = {
    "colorway": _COLOURS,
    "font": {"family": "system-ui, sans-serif", "size": 12},
    "paper_bgcolor": "#0000",
    "plot_bgcolor": "#0000",
    "margin": dict.fromkeys("lrtb", 8),
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
}


def _figure(traces: list[Figure], x: str, y: str, **layout: Any) -> Figure | None:
    """The style sheet colours the text, so one figure serves both themes."""
    for name, title in (("xaxis", x), ("yaxis", y)):
        layout[name] = _AXIS | {"title": {"text": title}} | layout.get(name, {})
    # A reader's zoom lasts until the chart shows something else.
    layout |= _LOOK | {"uirevision": x + y}
    filled = [trace for trace in traces if len(trace["x"])]
    return {"data": filled, "layout": layout} if filled else None


def _line(name: str, points: Sequence[tuple[float, float]], **style: Any) -> Figure:
    """Plotly reads tags in a name, so a user's is escaped for it too."""
    xs, ys = [x for x, _ in points], [y for _, y in points]
    mode = "lines+markers" if len(points) < 16 else "lines"
    return {"name": html.escape(name, quote=False), "x": xs, "y": ys, "mode": mode} | style


def _scalar(generations: Items, x: str, name: str) -> list[tuple[float, float]]:
    return [(g[x], g["scalars"][name]) for g in generations if name in g["scalars"]]


def colour(style: int) -> str:
    return _COLOURS[style % COLOUR_COUNT]


def swatch(style: int) -> str:
    return f"border-top: 4px {'dotted' if style >= COLOUR_COUNT else 'solid'} {colour(style)}"


def comparison(groups: Items, metric: str, against: str) -> Figure | None:
    """Each group's mean and its band, with a thin line for each seed if there is room."""
    traces, values = [], []
    has_room = sum(len(group["studies"]) for group in groups) <= _MOST_SINGLE_CURVES
    for index, group in enumerate(groups):
        line, curve = {"color": colour(group["style"])}, group["curve"]
        together = {"legendgroup": str(index), "showlegend": False}
        has_band = len(group["studies"]) > 2  # That of two seeds would fill the chart.
        bands = [(x, point["interval"]) for x, point in curve if has_band and point["interval"]]
        edge = [(x, low) for x, (low, _) in bands] + [(x, high) for x, (_, high) in bands[::-1]]
        shade = {"fill": "toself", "fillcolor": f"{line['color']}14", "hoverinfo": "skip"}
        traces.append(_line("", edge, mode="none", **shade, **together))
        for study in group["studies"] if group["studies"][1:] else ():
            if has_room or study["state"] != "done":
                thin = line | {"width": 1, "dash": "solid" if study["state"] == "done" else "dot"}
                name = f"seed {study['seed']}, {study['state']}"
                traces.append(_line(name, study["curve"], line=thin, opacity=0.6, **together))
                traces[-1]["marker"] = {"size": 3}
        bold = line | {"width": 2.5, "dash": _DASHES[group["style"] // COLOUR_COUNT % len(_DASHES)]}
        name = group["label"] + " (older environment)" * bool(group["older_environment"])
        means = [(x, point["mean"]) for x, point in curve]
        traces.append(_line(name, means, line=bold, legendgroup=str(index)))
        values += [value for study in group["studies"] for _, value in study["curve"]]
    # The band of a few seeds is so wide that it would flatten the lines.
    margin = (max(values, default=0) - min(values, default=0)) / 8
    y: Figure = {"range": [min(values) - margin, max(values) + margin]} if margin else {}
    legend = {"showlegend": len(groups) <= _MOST_IN_LEGEND}
    title = html.escape(metric, quote=False)
    if metric == "solved" and (totals := {g["problem_count"] for g in groups} - {None}):
        title += f", of {max(totals):,}" * (len(totals) == 1)
        y = solved_axis(max(totals))
    return _figure(traces, against, title, yaxis=y, hoverlabel={"namelength": -1}, **legend)


def solved_axis(total: int) -> Figure:
    return {"range": [-total / 20, total * 1.05]} | _whole(total)


def returns(generations: Items, x: str) -> Figure | None:
    series = {"best agent": "best/return", "population": "population/return"}
    series |= {"best discovery": "corpus/best_return"}
    traces = [_line(name, _scalar(generations, x, key)) for name, key in series.items()]
    traces[-1] |= {"line": {"dash": "dot"}, "mode": "lines" if len(generations) > 1 else "markers"}
    return _figure(traces, "steps" if x == "env_steps" else x, "return", showlegend=True)


def hyperparameters(generations: Items) -> Figure | None:
    """Those of each generation's best agent that have changed, or else its learning rate."""
    keys = dict.fromkeys(k for g in generations for k in g["scalars"] if k.startswith("hyperp"))
    series = {key.partition("/")[2]: _scalar(generations, "number", key) for key in keys}
    traces = [
        _line(name, points, line={"shape": "hv"})
        for name, points in series.items()
        if name == "lr" or len({value for _, value in points}) > 1
    ]
    axes = {
        "yaxis": {"type": "log", "dtick": "D2", "tickformat": "~g"},
        "xaxis": _whole(len(generations)),
    }
    return _figure(traces, "generation", "", showlegend=True, **axes)


def time_spent(spent: Mapping[str, Mapping[str, float]]) -> Figure | None:
    kinds = sorted(spent, key=lambda kind: sum(spent[kind].values()))
    phases = sorted(
        {p for own in spent.values() for p in own},
        key=lambda p: -sum(o.get(p, 0) for o in spent.values()),
    )
    bar = {"type": "bar", "orientation": "h", "y": kinds}
    traces = [bar | {"name": p, "x": [spent[kind].get(p, 0) for kind in kinds]} for p in phases]
    return _figure(traces, "seconds of all units", "", barmode="stack")


def models(trained: Items) -> Figure | None:
    done = [model for model in trained if model["loss"] is not None]
    names = [html.escape(model["name"], quote=False) for model in done]
    dots = {"mode": "markers+text" if len(done) <= 12 else "markers", "textposition": "top center"}
    points = [(model["seconds"], model["loss"]) for model in done]
    trace = _line("", points, text=names, marker={"size": 10}, cliponaxis=False, **dots)
    return _figure([trace], "seconds", "loss", showlegend=False)


def staircase(points: Sequence[tuple[float, float]], title: str) -> Figure | None:
    """A value against time that changes only at its points."""
    return _figure([_line("", points, line={"shape": "hv"})], "seconds", title, showlegend=False)


def growth(generations: Items) -> Figure | None:
    points = _scalar(generations, "env_steps", "corpus/discoveries")
    trace = _line(
        "", [(0, 0), *points] if points else [], fill="tozeroy", fillcolor=f"{_COLOURS[0]}22"
    )
    return _figure([trace], "steps", "discoveries", showlegend=False)


def samples(taken: Items) -> dict[str, Figure | None]:
    def chart(unit: str, scale: float, **fields: str) -> Figure | None:
        traces = [
            _line(name, [(s["seconds"], s[key] / scale) for s in taken if s[key] is not None])
            for key, name in fields.items()
        ]
        return _figure(
            traces, "seconds", unit, showlegend=len(fields) > 1, yaxis={"rangemode": "tozero"}
        )

    return {
        "Memory": chart("MB", MB, resident="resident", committed="committed"),
        "Free memory": chart("GB", GB, free_memory=""),
        "Free disk": chart("GB", GB, free_disk=""),
        "GPU memory": chart("GB", GB, gpu_used="used", gpu_free="free"),
        "GPU use": chart("%", 1, gpu_percent=""),
    }


def _whole(count: int) -> dict[str, Any]:
    return {"dtick": 1} if count <= 13 else {}

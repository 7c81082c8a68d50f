"""Plotly figures from the documents. A chart with nothing to show is None."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from kinlore.base.formatting import number
from kinlore.base.sizes import GB, MB
from kinlore.coordinator.schedules.merging import MERGED

Figure = dict[str, Any]
Items = Sequence[Mapping[str, Any]]
_COLOURS = ("#1a7f64", "#d9730d", "#3b6fd4", "#b5409a", "#8a6d1f", "#0e97b0", "#cf3f3f", "#6e59c9")
_FAINT = "#8888884d"


def _figure(traces: list[Figure], x: str, y: str, **layout: Any) -> Figure | None:
    axes = {"xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}
    axes = {name: axis | layout.pop(name, {}) for name, axis in axes.items()}
    filled = [trace for trace in traces if len(trace["x"])]
    return {"data": filled, "layout": axes | {"colorway": _COLOURS} | layout} if filled else None


def _line(name: str, points: Sequence[tuple[float, float]], **style: Any) -> Figure:
    """Plotly reads tags in a name, so a user's is escaped for it too."""
    xs, ys = [x for x, _ in points], [y for _, y in points]
    mode = "lines+markers" if len(points) < 16 else "lines"
    return {"name": html.escape(name, quote=False), "x": xs, "y": ys, "mode": mode} | style


def _scalar(generations: Items, x: str, name: str) -> list[tuple[float, float]]:
    return [(g[x], g["scalars"][name]) for g in generations if name in g["scalars"]]


def comparison(groups: Items) -> dict[str, Figure | None]:
    """A chart for each environment, since their returns do not share a scale."""
    traces: dict[str, list[Figure]] = {}
    for group in (group for group in groups if group["curve"]):
        own, curve = traces.setdefault(group["env"], []), group["curve"]
        colour = _COLOURS[len(own) // 2 % len(_COLOURS)]
        bands = [(steps, point["interval"] or (point["mean"],) * 2) for steps, point in curve]
        bands = bands if group["seeds"] > 1 else []
        edge = [(steps, low) for steps, (low, _) in bands] + [
            (s, high) for s, (_, high) in bands[::-1]
        ]
        shade = {"fill": "toself", "fillcolor": f"{colour}2b", "mode": "none", "hoverinfo": "skip"}
        name = group["name"][:48] + (f" ({group['seeds']} seeds)" if group["seeds"] > 1 else "")
        means = [(steps, point["mean"]) for steps, point in curve]
        own += [
            _line("", edge, showlegend=False, **shade),
            _line(name, means, line={"color": colour}),
        ]
    return {
        env: _figure(own, "steps", "best agent's return", showlegend=True, yaxis=_around(own[1::2]))
        for env, own in traces.items()
    }


def _around(lines: Sequence[Figure]) -> dict[str, Any]:
    """The band of a few seeds is so wide that it would flatten the lines."""
    values = [value for line in lines for value in line["y"]]
    margin = (max(values) - min(values)) / 2
    return {"range": [min(values) - margin, max(values) + margin]} if margin else {}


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
    return _figure(
        traces, "seconds of all units", "", barmode="stack", legend={"traceorder": "normal"}
    )


def family(agents: Items) -> Figure | None:
    rows: dict[int, list[str]] = {}
    merged = [agent for agent in agents if agent["name"].endswith(MERGED)]
    for agent in (agent for agent in agents if agent not in merged):
        rows.setdefault(agent["generation"], []).append(agent["name"])
    at: dict[str, tuple[float, float]] = {
        n: (g, (len(names) - 1) / 2 - i) for g, names in rows.items() for i, n in enumerate(names)
    }
    # A merged agent stands between its parents and their children.
    at |= {agent["name"]: (agent["generation"] + 0.5, 0) for agent in merged}
    lines: dict[bool, list[Any]] = {False: [], True: []}
    for agent in agents:
        for index, parent in enumerate(agent["parents"]):
            if parent in at:
                is_mutation = bool(agent["mutations"]) and not index
                lines[is_mutation] += [at[parent], at[agent["name"]], (None, None)]
    edge = {"mode": "lines", "hoverinfo": "skip"}
    scored = [agent["return"] for agent in agents if agent["return"] is not None] or [0]
    marker = {
        "size": 13,
        "color": [min(scored) if a["return"] is None else a["return"] for a in agents],
        "symbol": [_symbol(agent) for agent in agents],
        "colorscale": [[0, "#cfe8df"], [1, "#0b5741"]],
        "colorbar": {"title": {"text": "return"}, "thickness": 10, "outlinewidth": 0},
        "line": {"width": 1, "color": "#5f8f81"},
    }
    dots = {
        "mode": "markers",
        "marker": marker,
        "hoverinfo": "text",
        "text": list(map(_hover_text, agents)),
    }
    traces = [
        _line("", lines[False], line={"color": _FAINT, "width": 1}, **edge),
        _line("", lines[True], line={"color": _COLOURS[1], "width": 2}, **edge),
        _line("", [at[agent["name"]] for agent in agents], **dots),
    ]
    hidden = {"yaxis": {"visible": False}, "xaxis": _whole(len(rows)) | {"showgrid": False}}
    return (
        _figure(traces, "generation", "", showlegend=False, **hidden) if len(agents) > 1 else None
    )


def models(trained: Items) -> Figure | None:
    done = [model for model in trained if model["loss"] is not None]
    names = [html.escape(model["name"], quote=False) for model in done]
    dots = {"mode": "markers+text" if len(done) <= 12 else "markers", "textposition": "top center"}
    points = [(model["seconds"], model["loss"]) for model in done]
    trace = _line("", points, text=names, marker={"size": 10}, cliponaxis=False, **dots)
    return _figure([trace], "seconds", "loss", showlegend=False)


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


def _symbol(agent: Mapping[str, Any]) -> str:
    if agent["name"].endswith(MERGED):
        return "square"
    return "diamond" if agent["mutations"] else "circle"


def _hover_text(agent: Mapping[str, Any]) -> str:
    changes = [f"{name} {number(a)} → {number(b)}" for name, (a, b) in agent["mutations"].items()]
    return "<br>".join([f"<b>{agent['name']}</b>", f"return {number(agent['return'])}", *changes])

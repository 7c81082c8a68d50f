"""What the studies page says of each environment: a table of its groups, and their chart."""

from urllib.parse import urlencode

from kinlore.base.formatting import count, number
from kinlore.coordinator.reports import labels, verdicts
from kinlore.web.dashboard import charts
from kinlore.web.dashboard.paging import Document

_MOST_LINKED = 64  # A query has no more terms.


def tables_of(comparison: Document, against: str) -> list[Document]:
    by_env: dict[str, list[Document]] = {}
    for group in comparison["items"]:
        by_env.setdefault(group["env"], []).append(group)
    return [
        _table(by_env[env], comparison, against)
        for env in sorted(by_env)
        if any(group["metrics"] for group in by_env[env])
    ]


def _table(groups: list[Document], comparison: Document, against: str) -> Document:
    env, keys, plotted = groups[0]["env"], list(groups[0]["settings"]), groups[0]["plotted"]
    wanted = dict.fromkeys(
        [*(g["objective"] for g in groups), "return", "success", "solved", plotted]
    )
    metrics = [metric for metric in wanted if any(metric in group["scores"] for group in groups)]
    has_gaps = any(group["gap"] for group in groups)
    columns = {key: f"settings.{key}" for key in keys} or {"Group": "name"}
    columns |= {f"Final {metric}#": f"scores.{metric}" for metric in metrics}
    columns |= {"Against the best#": "gap"} if has_gaps else {}
    columns |= {"Seeds#": "seeds", "Steps#": "env_steps", "Seconds#": "seconds", "Group": "name"}
    offered = dict.fromkeys([*(metric for g in groups for metric in g["metrics"]), plotted])
    return {
        "env": env,
        "verdicts": comparison["winners"][env],
        "columns": columns,
        "listing": comparison | {"items": [_row(g, keys, metrics, has_gaps) for g in groups]},
        "choices": {"metric": (plotted, offered), "against": (against, ("steps", "seconds"))},
        "chart": charts.comparison(groups, plotted, against),
        "runs_high": any(s["curve_runs_high"] for group in groups for s in group["studies"]),
    }


def _row(group: Document, keys: list[str], metrics: list[str], has_gaps: bool) -> Document:
    studies, scores = group["studies"], group["scores"]
    figures = [
        verdicts.describe_estimate(metric, scores.get(metric), problems=group["problem_count"])
        + " so far" * (metric in scores and not group["finished"])
        for metric in metrics
    ]
    if has_gaps:
        gap = verdicts.describe_estimate(group["objective"], group["gap"], signed=True)
        is_best = group["rank"] and not (group["gap"] and group["gap"]["mean"])
        figures.append("best" if is_best else gap)
    seeds = verdicts.describe_seeds([study["state"] for study in studies])
    query = {"q": f"id:({' '.join(str(study['id']) for study in studies[:_MOST_LINKED])})"}
    return {
        "labels": [labels.describe_value(group["settings"][key]) for key in keys]
        or [group["name"]],
        "swatch": charts.swatch(group["style"]),
        "link": f"search?{urlencode(query)}" if studies[1:] else f"studies/{studies[0]['id']}",
        "older": group["older_environment"],
        "figures": [*figures, seeds, count(group["env_steps"]), number(group["seconds"])],
        "name": [group["name"]] if keys else [],
    }

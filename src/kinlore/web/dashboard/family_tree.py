"""Places for a family tree's agents and edges. Across is in percent, and down in pixels."""

from kinlore.web.dashboard.paging import Document

_ROW, _MARGIN, _LEAST_ROWS = 26, 30, 3


def lay_out(family: Document) -> Document | None:
    agents = family["items"]
    if len(agents) < 2:
        return None
    columns: dict[float, list[str]] = {}
    for agent in agents:  # A merged agent stands between its parents and their children.
        columns.setdefault(agent["generation"] + agent["is_merged"] / 2, []).append(agent["name"])
    left, width = min(columns) - 0.5, max(columns) - min(columns) + 1
    height = max(_LEAST_ROWS, *map(len, columns.values())) * _ROW + 2 * _MARGIN
    across = {column: round(100 * (column - left) / width, 2) for column in columns}
    at = {
        name: (across[column], height / 2 + (row - len(names) / 2) * _ROW)
        for column, names in columns.items()
        for row, name in enumerate(names)
    }
    on_line = {agent["name"] for agent in agents if agent["on_best_line"]}
    edges = [
        {"from": at[parent], "to": at[agent["name"]], "is_mutation": not n and agent["mutations"]}
        | {"on_best_line": not n and agent["name"] in on_line}
        for agent in agents
        for n, parent in enumerate(agent["parents"])
        if parent in at
    ]
    scores = [agent["scores"].get(family["objective"]) for agent in agents]
    known = sorted((s for s in scores if s is not None), reverse=family["minimize"]) or [0]
    worst, best = known[0], known[-1]

    def merit(score: float | None) -> float:
        return 0 if score is None else 1 if best == worst else (score - worst) / (best - worst)

    nodes = [
        agent | {"at": at[agent["name"]], "score": score, "merit": merit(score)}
        for agent, score in zip(agents, scores, strict=True)
    ]
    ticks = {int(column): x for column, x in across.items() if column == int(column)}
    scale = worst, best
    return {"nodes": nodes, "edges": edges, "ticks": ticks, "height": height, "range": scale}

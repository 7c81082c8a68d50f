"""Documents about where agents came from: one agent's, and a study's family tree."""

from collections.abc import Iterable, Mapping

from sqlalchemy import func, select

from kinlore.coordinator.schedules.merging import MERGED
from kinlore.coordinator.store import agent_store, provenance
from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.schema import agents, corpus_finders
from kinlore.coordinator.store.study import Study
from kinlore.web.dashboard.paging import Document
from kinlore.web.guards import Refusal

_GENERATIONS, _AGENTS_SHOWN, _PARENTS_SHOWN = 12, 24, 200


def describe_agent(study: Study, name: str) -> Document:
    query = select(agents).filter_by(study_id=study.id, name=name)
    if (agent := study.connection.execute(query).first()) is None:
        raise Refusal(404, "This study has no such agent.")
    line = provenance.line_since(study, agent, agent.generation - _GENERATIONS)
    parents = _by_id(study, agent.parents[:_PARENTS_SHOWN])
    own, *ancestors = _described(study, line)
    imitator = provenance.last_to_imitate(study, agent)
    is_kept = agent.checkpoint is not None and (study.blobs.path / agent.checkpoint).exists()
    return own | {
        "steps_lived": agent.steps_lived,
        "metrics": agent.metrics or {},
        "has_weights": is_kept,
        "is_learning": agent.checkpoint is None,
        "parents": _described(study, [parents[id_] for id_ in agent.parents[:_PARENTS_SHOWN]]),
        "line": ancestors,
        # Empty if none of its line imitated anything, and None if that was not recorded.
        "imitator": imitator.corpus and imitator.name,
        "finders": provenance.finders_of(study, imitator.corpus) if imitator.corpus else [],
    }


def family(study: Study, page: int) -> Document:
    """The best agents of a dozen generations, from the latest back, and the winner's line."""
    population = study.settings.population
    last = study.row.generation - (page - 1) * _GENERATIONS
    first = max(last - _GENERATIONS + 1, 0)
    scores = func.json_each(agents.c.scores).table_valued("key", "value")
    score = select(scores.c.value).where(scores.c.key == population.metric).scalar_subquery()
    order = score.asc().nulls_last() if population.minimize else score.desc()
    query = select(agents).filter_by(study_id=study.id)
    query = query.order_by(~agents.c.name.endswith(MERGED), order, agents.c.place)
    rows = {
        row.id: row
        for number in range(first, last + 1)
        for row in study.connection.execute(query.filter_by(generation=number).limit(_AGENTS_SHOWN))
    }
    best = agent_store.best(study)
    line = provenance.line_since(study, best, first) if best else []
    on_line = {row.id: row for row in line if row.generation <= last}
    parents = _by_id(study, best.parents[:_AGENTS_SHOWN] if best and best.id in on_line else [])
    rows |= {id_: row for id_, row in parents.items() if row.generation >= first}
    shown = sorted((rows | on_line).values(), key=lambda row: (row.generation, row.place))
    items = [
        item | {"on_best_line": row.id in on_line}
        for row, item in zip(shown, _described(study, shown), strict=True)
    ]
    objective = {"objective": population.metric, "minimize": population.minimize}
    return {"items": items, "page": page, "has_next": first > 0} | objective


def _described(study: Study, rows: Iterable[AgentRow]) -> list[Document]:
    rows = list(rows)
    parents = _by_id(study, {id_ for row in rows for id_ in row.parents[:_AGENTS_SHOWN]})
    sizes = select(*corpus_finders.c["corpus", "discoveries"]).filter_by(study_id=study.id)
    sizes = sizes.where(corpus_finders.c.corpus.in_({row.corpus for row in rows}))
    imitated = {"": 0} | {row.corpus: row.discoveries for row in study.connection.execute(sizes)}
    items = []
    for row in rows:
        own = [parents[id_] for id_ in row.parents[:_AGENTS_SHOWN]]
        is_merged = row.name.endswith(MERGED)
        before = own[0].hyperparameters if own and not is_merged else row.hyperparameters
        items.append({
            "name": row.name,
            "generation": row.generation,
            "is_best": row.id == study.row.best_agent_id,
            "is_merged": is_merged,
            "parents": [parent.name for parent in own],
            "return": (row.scores or {}).get("return"),
            "scores": row.scores or {},
            "hyperparameters": row.hyperparameters,
            "mutations": _changes(before, row.hyperparameters),
            "imitated": imitated.get(row.corpus),
        })  # fmt: skip
    return items


def _by_id(study: Study, ids: Iterable[int]) -> dict[int, AgentRow]:
    query = select(agents).where(agents.c.id.in_(list(ids)))
    return {row.id: row for row in study.connection.execute(query)}


def _changes(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, list[float]]:
    return {name: [before[name], value] for name, value in after.items() if before[name] != value}


def describe_changes(agent: Document) -> list[str]:
    return [f"{name} {old:g} → {new:g}" for name, (old, new) in agent["mutations"].items()]


def by_finder(finds: Iterable[Document]) -> list[Document]:
    """A scout goes by one name in all of its attempts."""
    merged: dict[object, Document] = {}
    for find in finds:
        key = find["finder"], find["origin"], find["host"], find["host_id"]
        own = merged.setdefault(key, find | {"discoveries": 0})
        own["discoveries"] += find["discoveries"]
        own["best_return"] = max(own["best_return"], find["best_return"])
    return list(merged.values())

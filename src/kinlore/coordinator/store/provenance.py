"""Where an agent came from: its line of parents, and who found the discoveries that it imitated."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import CTE, ColumnElement, func, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.coordinator.store.agent_store import AgentRow
from kinlore.coordinator.store.schema import agents, corpus_finders, discoveries
from kinlore.coordinator.store.study import Study
from kinlore.corpus.discovery import Discovery


def note_finders(study: Study, corpus: str, chosen: Sequence[Discovery]) -> None:
    """Record them now, since trimming removes discoveries and clean-up removes `corpus`."""
    seeds = func.json_each(json.dumps([d.seed for d in chosen if d.finder])).table_valued("value")
    columns = discoveries.c["seed", "length", "total", "finder", "origin", "attempt_id"]
    query = select(*columns).filter_by(study_id=study.id)
    rows = study.connection.execute(query.where(discoveries.c.seed.in_(select(seeds.c.value))))
    sources = {row[:4]: row[4:] for row in rows}
    returns: dict[tuple[Any, ...], list[float]] = {}
    for each in chosen:
        source = sources.get((each.seed, len(each), each.total, each.finder), ("import", None))
        returns.setdefault((each.finder, *source), []).append(each.total)
    finders = [
        {"finder": finder, "origin": origin, "attempt": attempt}
        | {"discoveries": len(totals), "best_return": max(totals)}
        for (finder, origin, attempt), totals in returns.items()
    ]
    values = {"corpus": corpus, "discoveries": len(chosen), "finders": finders}
    added = insert(corpus_finders).values(study_id=study.id, **values)
    study.connection.execute(added.on_conflict_do_nothing())


def finders_of(study: Study, corpus: str) -> list[dict[str, Any]]:
    query = select(corpus_finders.c.finders).filter_by(study_id=study.id, corpus=corpus)
    return study.connection.scalar(query) or []


def line_since(study: Study, agent: AgentRow, generation: int) -> Sequence[AgentRow]:
    """Return the agent and its first parents, the latest first, as far back as `generation`."""
    line = _line(agent, agents.c.generation >= generation)
    query = select(agents).join(line, line.c.id == agents.c.id).order_by(agents.c.id.desc())
    return study.connection.execute(query.where(agents.c.generation >= generation)).all()


def last_to_imitate(study: Study, agent: AgentRow) -> AgentRow:
    """Go back along its line past those known to have imitated nothing, at most to the founder."""
    line = _line(agent, agents.c.corpus == "")
    query = select(agents).join(line, line.c.id == agents.c.id)
    return study.connection.execute(query.order_by(agents.c.id).limit(1)).one()


def _line(agent: AgentRow, goes_on: ColumnElement[bool]) -> CTE:
    line = select(agents.c.id).filter_by(id=agent.id).cte("line", recursive=True)
    parent = select(func.json_extract(agents.c.parents, "$[0]")).select_from(agents)
    return line.union_all(parent.join(line, line.c.id == agents.c.id).where(goes_on))

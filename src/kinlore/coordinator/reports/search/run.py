"""Run a query, and return a page of results. Every list in the dashboard is one of these."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, select
from sqlalchemy.exc import OperationalError

from kinlore.base.errors import brief, suggestion
from kinlore.coordinator.reports.search import words
from kinlore.coordinator.reports.search.fields import TARGETS, Target, target_named
from kinlore.coordinator.reports.search.query import Query, QueryError
from kinlore.coordinator.store.database import driver_of
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.workspace import Workspace

_STEPS_BETWEEN_CHECKS = 1000


def search(
    workspace: Workspace, connection: Connection, among: str, text: str, *, limit: int,
    offset: int = 0, equal: Mapping[str, object] | None = None, best_first: str | None = None,
    seconds: float = 60, restrict: Callable[[Target], Target] | None = None,
) -> list[dict[str, Any]]:  # fmt: skip
    """The best matches come first, then the newest. `equal` has fields to match exactly."""
    if among not in TARGETS:
        advice = suggestion(among, TARGETS)
        raise QueryError(f"There is no {brief(among)} to search.{advice} Use {', '.join(TARGETS)}.")
    abandoned = _abandoned(workspace, connection) if among == "studies" else []
    target = target_named(among, workspace.clock(), abandoned)
    target = restrict(target) if restrict else target
    query = Query(text, target)
    order = [query.score, target.shown[best_first].value if best_first else None, target.table.c.id]
    statement = (
        select(*(field.value.label(name) for name, field in target.shown.items()))
        .select_from(target.source)
        .where(target.rows, query.condition)
        .where(*(target.shown[n].value == v for n, v in (equal or {}).items()))
        .order_by(*(column.desc() for column in order if column is not None))
    )
    with _searching(driver_of(connection), seconds):
        rows = [
            dict(row)
            for row in connection.execute(statement.limit(limit).offset(offset)).mappings()
        ]
    times = [name for name, field in target.shown.items() if field.kind == "time"]
    return [row | {name: int(row[name] * 1000) for name in times} for row in rows]


def _abandoned(workspace: Workspace, connection: Connection) -> list[int]:
    query = select(studies.c.id, studies.c.name).filter_by(state="running", served=False)
    return [row.id for row in connection.execute(query) if not workspace.is_held(row.name)]


@contextmanager
def _searching(driver: sqlite3.Connection, seconds: float) -> Iterator[None]:
    for function in (words.has_words, words.has_near, words.folded):
        driver.create_function(function.__name__, -1, function)
    give_up_at = time.monotonic() + seconds
    driver.set_progress_handler(lambda: time.monotonic() > give_up_at, _STEPS_BETWEEN_CHECKS)
    try:
        yield
    except OperationalError as error:
        if "interrupted" in str(error.orig):
            raise QueryError(f"The search took over {seconds:g} seconds. Name a field.") from None
        if "stack overflow" in str(error.orig) or "too large" in str(error.orig):
            raise QueryError("The query nests deeper than SQLite can follow.") from None
        raise
    finally:
        driver.set_progress_handler(None, 0)

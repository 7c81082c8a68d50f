"""Run a query, and return a page of results. Every list in the dashboard is one of these."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select
from sqlalchemy.exc import OperationalError

from kinlore.base.errors import brief, suggestion
from kinlore.coordinator.reports.search import words
from kinlore.coordinator.reports.search.fields import TARGETS, Target, target_named
from kinlore.coordinator.reports.search.query import Query, QueryError
from kinlore.coordinator.store.database import driver_of
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.workspace import Workspace

_STEPS_BETWEEN_CHECKS = 1000  # Of SQLite's virtual machine.


@dataclass(frozen=True, slots=True)
class Found:
    items: list[dict[str, Any]]
    total: int
    is_exact: bool  # If not, there are at least `total`.
    hints: list[str]


def search(
    workspace: Workspace, connection: Connection, among: str, text: str, *, limit: int,
    offset: int = 0, equal: Mapping[str, object] | None = None, sort: str = "",
    seconds: float = 60, count_steps: float = math.inf,
    restrict: Callable[[Target], Target] | None = None,
) -> Found:  # fmt: skip
    """`sort` is a field, with a minus sign for descending; then the best matches, then the newest.

    `equal` has fields to match exactly. Counting stops after `count_steps`.
    """
    if among not in TARGETS:
        advice = suggestion(among, TARGETS)
        raise QueryError(f"There is no {brief(among)} to search.{advice} Use {', '.join(TARGETS)}.")
    target, query, matching = compile_search(workspace, connection, among, text, restrict)
    matching = matching.where(*(target.shown[n].value == v for n, v in (equal or {}).items()))
    order = [_order(target, sort)] if sort else []
    order += [column.desc() for column in (query.score, target.table.c.id) if column is not None]
    shown = matching.with_only_columns(*(f.value.label(name) for name, f in target.shown.items()))
    with searching(connection, seconds):
        page = shown.order_by(*order).limit(limit + 1).offset(offset)
        rows = [dict(row) for row in connection.execute(page).mappings()]
    total, is_exact = offset * bool(rows) + len(rows), True
    if len(rows) > limit or (offset and not rows):
        counted, is_exact = _count(connection, matching, seconds, count_steps)
        total = max(total, counted)
    times = [name for name, field in target.shown.items() if field.kind == "time"]
    items = [row | {name: int(row[name] * 1000) for name in times} for row in rows[:limit]]
    return Found(items, total, is_exact, list(dict.fromkeys(query.hints)))


def compile_search(
    workspace: Workspace, connection: Connection, among: str, text: str,
    restrict: Callable[[Target], Target] | None,
) -> tuple[Target, Query, Select[Any]]:  # fmt: skip
    """The statement selects the ids that match. Run it within `searching`."""
    abandoned = _abandoned(workspace, connection) if among == "studies" else []
    target = target_named(among, workspace.clock(), abandoned)
    target = restrict(target) if restrict else target
    query = Query(text, target)
    ids = select(target.table.c.id).select_from(target.source)
    return target, query, ids.where(target.rows, query.condition)


def _order(target: Target, sort: str) -> ColumnElement[Any]:
    name = sort.removeprefix("-")
    meant = target.meant_by(name)
    if len(meant) != 1 or not (field := target.find(meant[0])):
        raise QueryError(f"There is no field {brief(name)} to sort by.{target.advice_for(name)}")
    value = field.value.collate("NOCASE") if field.kind in ("text", "tags") else field.value
    return value.desc() if sort.startswith("-") else value.asc().nulls_last()


def _count(
    connection: Connection, matching: Select[Any], seconds: float, most_steps: float
) -> tuple[int, bool]:
    """Steps, unlike seconds, stop at the same row each time."""
    counted = 0
    try:
        with searching(connection, seconds, most_steps):
            for rows in connection.execute(matching).partitions(10):
                counted += len(rows)
    except QueryError:
        return counted, False
    return counted, True


def _abandoned(workspace: Workspace, connection: Connection) -> list[int]:
    query = select(studies.c.id, studies.c.name).filter_by(state="running", served=False)
    return [row.id for row in connection.execute(query) if not workspace.is_held(row.name)]


@contextmanager
def searching(connection: Connection, seconds: float, steps: float = math.inf) -> Iterator[None]:
    driver = driver_of(connection)
    for function in (words.has_words, words.has_near, words.folded):
        driver.create_function(function.__name__, -1, function)
    give_up_at, taken = time.monotonic() + seconds, itertools.count(0, _STEPS_BETWEEN_CHECKS)
    driver.set_progress_handler(
        lambda: next(taken) > steps or time.monotonic() > give_up_at, _STEPS_BETWEEN_CHECKS
    )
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

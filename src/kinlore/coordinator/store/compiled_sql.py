"""Statements that every claim and report runs, compiled once and given straight to SQLite.

SQLAlchemy's own execution costs several times what SQLite does for such small queries.
"""

import json
import sqlite3
from collections import namedtuple
from typing import Any

from sqlalchemy import JSON, Connection, Insert, Select, Update
from sqlalchemy.dialects import sqlite

from kinlore.coordinator.store.database import driver_of

_DIALECT = sqlite.dialect(paramstyle="named")


class Prepared:
    """Its values must be plain: numbers, text or None."""

    def __init__(self, statement: Select[*tuple[Any, ...]] | Insert | Update) -> None:
        self._statement = statement
        self._plans: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}
        columns = list(statement.selected_columns) if isinstance(statement, Select) else []
        self._json = [n for n, column in enumerate(columns) if isinstance(column.type, JSON)]
        self._row: Any = namedtuple("Row", [str(c.key) for c in columns], rename=True)  # type: ignore[misc]

    def run(self, connection: Connection, **values: Any) -> sqlite3.Cursor:
        if (names := tuple(values)) not in self._plans:
            compiled = self._statement.compile(dialect=_DIALECT, column_keys=list(names))
            self._plans[names] = str(compiled), dict(compiled.params or {})
        sql, constants = self._plans[names]
        return driver_of(connection).execute(sql, constants | values)

    def all(self, connection: Connection, **values: Any) -> list[Any]:
        rows = [list(row) for row in self.run(connection, **values)]
        for row in rows:
            for index in self._json:
                row[index] = row[index] and json.loads(row[index])
        return list(map(self._row._make, rows))

    def first(self, connection: Connection, **values: Any) -> Any:
        return next(iter(self.all(connection, **values)), None)

    def scalar(self, connection: Connection, **values: Any) -> Any:
        row = self.first(connection, **values)
        return row[0] if row else None

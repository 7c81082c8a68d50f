"""A new workspace gets its tables at once, and they must be those that the migrations build."""

import sqlite3
from contextlib import closing
from pathlib import Path

from kinlore.coordinator.store import database


def structure(path):
    database.Database(Path(path), wal=False).close()
    with closing(sqlite3.connect(path)) as connection:
        rows = connection.execute
        found = {"format": rows("SELECT * FROM alembic_version").fetchall()}
        for kind, name, sql in rows("SELECT type, name, sql FROM sqlite_master").fetchall():
            if kind != "table":
                found[name] = sql if "alembic" not in name else None
            elif name != "alembic_version":
                columns = {row[1:] for row in rows(f"PRAGMA table_info({name})")}
                keys = {row[2:] for row in rows(f"PRAGMA foreign_key_list({name})")}
                found[name] = columns, keys, "AUTOINCREMENT" in sql
    return found


def test_a_new_workspace_equals_a_migrated_one(monkeypatch):
    created = structure("created.db")
    monkeypatch.setattr(database, "_create", database._migrate)
    assert created == structure("migrated.db")

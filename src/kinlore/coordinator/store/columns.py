"""Kinds of column that the schema and its migrations share. Old migrations rely on each as is."""

from typing import Any

from sqlalchemy import Column, ForeignKey, Integer


def owner(table: str, name: str, *, primary_key: bool = False) -> Column[int]:
    """The row of `table` that this row is deleted with."""
    key = ForeignKey(f"{table}.id", ondelete="CASCADE")
    return Column(name, Integer, key, nullable=False, primary_key=primary_key)


def zero(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default="0")

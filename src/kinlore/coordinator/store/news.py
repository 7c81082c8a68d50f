"""What the operator tells all volunteers."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from kinlore.base.errors import InputError
from kinlore.coordinator.store.schema import news

_MOST_CHARACTERS = 4000


def add(connection: Connection, title: str, text: str, now: float) -> None:
    if len(text) > _MOST_CHARACTERS or not "".join(text.split()).isprintable():
        raise InputError(f"News has up to {_MOST_CHARACTERS:,} printable characters.")
    connection.execute(news.insert().values(title=title, text=text.strip(), created_at=now))


def remove(connection: Connection, number: int) -> None:
    if not connection.execute(news.delete().filter_by(id=number)).rowcount:
        raise InputError(f"There is no news item {number}. 'kinlore boinc news' lists them.")


def latest(connection: Connection, most: int | None = None) -> Sequence[Row[Any]]:
    return connection.execute(select(news).order_by(news.c.id.desc()).limit(most)).all()

"""What outlasts a deleted account or host: its id, and any ban."""

from typing import Any

from sqlalchemy import Connection, Row, Table, func, select

from kinlore.base.files import content_hash
from kinlore.coordinator.store.schema import bans, deletions


def next_id(connection: Connection, table: Table) -> int:
    """SQLite would reuse a deleted row's id, and statistics sites would confuse the two."""
    deleted = select(func.max(deletions.c.id)).where(deletions.c.kind == table.name)
    highest = connection.scalar(select(func.max(table.c.id))), connection.scalar(deleted)
    return max(each or 0 for each in highest) + 1


def note(
    connection: Connection, table: Table, row_id: int, now: float, cpid: str | None = None
) -> None:
    """With a `cpid`, the statistics export lists it as deleted."""
    insert = deletions.insert().prefix_with("OR REPLACE" if cpid else "OR IGNORE")
    connection.execute(insert.values(kind=table.name, id=row_id, cpid=cpid, deleted_at=now))


def keep_ban(connection: Connection, who: str, until: float, reason: str | None = None) -> None:
    row = {"digest": content_hash(who.encode()), "barred_until": until, "reason": reason}
    connection.execute(bans.insert().prefix_with("OR REPLACE"), row)


def take_ban(connection: Connection, who: str) -> Row[Any, Any] | None:
    """The new account or host bears it from now on, so that the operator can lift it there."""
    taken = bans.delete().filter_by(digest=content_hash(who.encode()))
    return connection.execute(taken.returning(bans.c.barred_until, bans.c.reason)).first()

"""Accounts that people make and look after themselves, and their BOINC hosts."""

import itertools
import secrets
from collections.abc import Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, Row, func, select

from kinlore.config.record import Record
from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import host_store
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.schema import accounts, attempts, boinc_hosts, evidence, hosts
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.protocol import MAX_SLOTS, Label, Profile

_UNKNOWN = Profile(name="", slots=1, memory=0, disk=0)


class Preferences(Record):
    """What an account's BOINC hosts take."""

    cpu: bool = True
    gpu: bool = True
    studies: tuple[Label, ...] | None = Field(None, max_length=1000)  # None: all, and later ones.
    most_tasks: int | None = Field(None, ge=1, le=MAX_SLOTS)  # On each host at once.


def by_id(connection: Connection, account: int) -> Row[Any]:
    return connection.execute(select(accounts).filter_by(id=account)).one()


def by_login(connection: Connection, login: str) -> int | None:
    return connection.scalar(select(accounts.c.id).filter_by(login=login))


def sign_up(connection: Connection, login: str, name: str, token: str, now: float) -> None:
    """A name that is taken gets a number, since people choose theirs without seeing the others."""
    names = itertools.chain([name], (f"{name} {secrets.randbelow(10**6)}" for _ in range(100)))
    free = next(n for n in names if not connection.scalar(select(accounts.c.id).filter_by(name=n)))
    added = accounts.insert().values(name=free, login=login, created_at=now)
    account_store.add_token(connection, connection.execute(added).lastrowid, token)


def preferences_of(account: Row[Any]) -> Preferences:
    return Preferences(**account.wishes or {})


def set_preferences(connection: Connection, account: int, wishes: Preferences) -> None:
    connection.execute(accounts.update().filter_by(id=account).values(wishes=wishes.plain()))


def credit_of(connection: Connection, now: float, **which: int) -> tuple[float, float]:
    """Return the total, and the recent credit for a day, of the hosts that `which` picks."""
    query = select(hosts.c.credit, hosts.c.recent_credit, hosts.c.credited_at).filter_by(**which)
    rows: Sequence[Any] = connection.execute(query).all()
    return sum(row.credit for row in rows), sum(host_store.recent_credit(row, now) for row in rows)


def delete(workspace: Workspace, connection: Connection, account: int) -> None:
    """What its hosts found stays with the studies, but nothing says any more who they were."""
    own_hosts = select(hosts.c.id).filter_by(account_id=account)
    own = attempts.c.host_id.in_(own_hosts)
    transitioner.end_all(workspace, connection, own)
    connection.execute(
        evidence.delete().where(evidence.c.attempt_id.in_(select(attempts.c.id).where(own)))
    )
    message = func.iif(attempts.c.cause.is_(None), None, "Its account has been deleted.")
    blank = {"host": "(deleted)", "host_id": None, "deadline": None, "message": message}
    connection.execute(attempts.update().where(own).values(blank))
    connection.execute(hosts.delete().filter_by(account_id=account))
    connection.execute(accounts.delete().filter_by(id=account))


def identify(
    connection: Connection, account: int, host_id: int, cpid: str, sequence: int, now: float
) -> tuple[Caller, Row[Any]]:
    """Return the host that a request is from. One that counts backwards is a copy, so it is new."""
    query = select(boinc_hosts, hosts.c.identity).join(hosts).where(hosts.c.account_id == account)
    known = connection.execute(query.where(hosts.c.id == host_id)).first()
    if known and sequence < known.sequence:
        known = None
    elif not known and cpid:
        known = connection.execute(query.where(boinc_hosts.c.cpid == cpid)).first()
    caller = Caller(
        known.identity if known else f"boinc {secrets.token_hex(8)}", account, reports=False
    )
    if known:
        own = boinc_hosts.update().filter_by(host_id=known.host_id)
    else:
        added = host_store.register(connection, caller, _UNKNOWN, now)
        own = boinc_hosts.insert().values(host_id=added.id)  # type: ignore[assignment]
    row = connection.execute(own.values(cpid=cpid, sequence=sequence).returning(boinc_hosts)).one()
    return caller, row


def note_apps(connection: Connection, host: int, versions: set[int]) -> None:
    """These have been sent, so the host already has the room for them."""
    connection.execute(boinc_hosts.update().filter_by(host_id=host).values(apps=sorted(versions)))

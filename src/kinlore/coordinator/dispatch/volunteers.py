"""Accounts that people make and look after themselves, and their BOINC hosts."""

import itertools
import secrets
from typing import Any

from pydantic import Field
from sqlalchemy import Connection, Row, func, select

from kinlore.base.errors import printable
from kinlore.config.record import Record
from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import deletions, host_store, teams
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.schema import accounts, attempts, boinc_hosts, evidence, hosts
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.protocol import MAX_SLOTS, Label, Profile

_UNKNOWN = Profile(name="", slots=1, memory=0, disk=0)


class Preferences(Record):
    """What an account's BOINC hosts take. The studies hold for its other hosts too."""

    cpu: bool = True
    gpu: bool = True
    studies: tuple[Label, ...] | None = Field(None, max_length=1000)  # None: all, and later ones.
    most_tasks: int | None = Field(None, ge=1, le=MAX_SLOTS)  # On each host at once.


def by_login(connection: Connection, login: str) -> Row[Any] | None:
    return connection.execute(select(accounts).filter_by(login=login)).first()


def sign_up(connection: Connection, name: str, now: float) -> int:
    """`name` is for the operator alone. Nobody chose it from the free ones, so it is made fit."""
    name = printable(" ".join(name.split()))[: account_store.MOST_NAME_CHARACTERS].strip()
    if not name or name.isdigit():  # Where an operator names a host or an account, it is a host.
        name = f"volunteer {name}".strip()
    names = itertools.chain([name], (f"{name} {secrets.randbelow(10**6)}" for _ in range(100)))
    free = next(n for n in names if not connection.scalar(select(accounts.c.id).filter_by(name=n)))
    return account_store.add(connection, free, now)


def inherit_ban(connection: Connection, account: int, login: str, now: float) -> None:
    """An address brings with it the ban of an account that was deleted."""
    if (ban := deletions.take_ban(connection, login)) and ban.barred_until > now:
        account_store.update(connection, account, **ban._asdict())


def preferences_of(account: Row[Any]) -> Preferences:
    return Preferences(**account.wishes or {})


def set_preferences(connection: Connection, account: int, wishes: Preferences) -> None:
    account_store.update(connection, account, wishes=wishes.plain())
    host_store.apply_chosen_studies(connection, account)


def delete(workspace: Workspace, connection: Connection, account: int) -> None:
    """What its hosts found stays with the studies, but nothing says any more who they were."""
    _note_deletion(connection, account, workspace.clock())
    teams.leave(connection, account)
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


def _note_deletion(connection: Connection, account: int, now: float) -> None:
    row = account_store.by_id(connection, account)
    deletions.note(connection, accounts, account, now)
    if row.login and row.barred_until > now:
        deletions.keep_ban(connection, row.login, row.barred_until, row.reason)
    query = select(hosts, boinc_hosts.c.cpid).outerjoin(boinc_hosts)
    for host in connection.execute(query.where(hosts.c.account_id == account)).all():
        deletions.note(connection, hosts, host.id, now)
        if host.banned:
            deletions.keep_ban(connection, host.cpid or host.identity, account_store.BANNED)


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
        if deletions.take_ban(connection, cpid):
            host_store.update(connection, added.id, banned=True)
        own = boinc_hosts.insert().values(host_id=added.id)  # type: ignore[assignment]
    row = connection.execute(own.values(cpid=cpid, sequence=sequence).returning(boinc_hosts)).one()
    return caller, row


def update_host(connection: Connection, host: int, **values: Any) -> None:
    connection.execute(boinc_hosts.update().filter_by(host_id=host).values(values))

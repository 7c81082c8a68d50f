"""The credit of every account, team and host, and who found the discoveries."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, func, select

from kinlore.coordinator.store import teams as team_store
from kinlore.coordinator.store.accounts import BANNED, PUBLIC_NAME
from kinlore.coordinator.store.credit import Credit
from kinlore.coordinator.store.schema import (
    accounts,
    attempts,
    boinc_hosts,
    discoveries,
    hosts,
    studies,
    teams,
)


@dataclass(slots=True)
class Entry:
    """An account, a team or a host. Its name is the one that the public may see."""

    row: Row[Any]
    name: str
    credit: Credit
    parts: list["Entry"] = field(default_factory=list)  # An account's hosts; a team's members.


@dataclass(frozen=True, slots=True)
class Standings:
    at: float
    accounts: dict[int, Entry]
    teams: dict[int, Entry]
    hosts: list[Entry]

    @property
    def size(self) -> int:
        return len(self.accounts) + len(self.hosts)


def read_standings(connection: Connection, now: float) -> Standings:
    query = select(accounts, PUBLIC_NAME.label("shown")).order_by(accounts.c.id)
    people = {row.id: Entry(row, row.shown, Credit()) for row in connection.execute(query)}
    computers = [
        Entry(row, f"host {row.id}", Credit.of(row))
        for row in read_hosts(connection, hosts.c.account_id.is_not(None))
    ]
    for host in computers:
        people[host.row.account_id].parts.append(host)
        people[host.row.account_id].credit += host.credit
    rows = connection.execute(select(teams).order_by(teams.c.id))
    groups = {row.id: Entry(row, row.name, Credit.of(row)) for row in rows}
    for person in people.values():
        if team := groups.get(person.row.team_id):
            team.parts.append(person)
            team.credit += team_store.share_of(person.row, person.credit)
    return Standings(now, people, groups, computers)


def read_hosts(connection: Connection, which: Any) -> Sequence[Row[Any]]:
    query = select(hosts, boinc_hosts.c.cpid, boinc_hosts.c.hardware).outerjoin(boinc_hosts)
    return connection.execute(query.where(which).order_by(hosts.c.id)).all()


def read_finders(connection: Connection) -> Sequence[Any]:
    """Each account's discoveries in each submitted study, with the best of their returns."""
    count, best = func.count().label("discoveries"), func.max(discoveries.c.total).label("best")
    who = accounts.c.id.label("account"), PUBLIC_NAME.label("name")
    source = discoveries.join(studies).join(attempts, attempts.c.id == discoveries.c.attempt_id)
    query = (
        select(*who, studies.c.id.label("study_id"), studies.c.name.label("study"), count, best)
        .select_from(source.join(hosts, hosts.c.id == attempts.c.host_id).join(accounts))
        .where(studies.c.served, accounts.c.barred_until != BANNED)
        .group_by(accounts.c.id, studies.c.id)
    )
    return connection.execute(query.order_by(count.desc(), best.desc(), accounts.c.id)).all()

"""The statistics export that statistics sites and Gridcoin read. It names only those who agree."""

import gzip
from collections.abc import Iterable

from sqlalchemy import Connection, select

from kinlore.coordinator.reports.standings import Entry, Standings, read_hosts, read_standings
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import deletions as deletion_store
from kinlore.coordinator.store.credit import DAY
from kinlore.coordinator.store.schema import accounts, deletions, hosts
from kinlore.web.boinc import records
from kinlore.web.boinc.identity import Identity
from kinlore.web.boinc.markup import Markup, tag
from kinlore.web.boinc.project import Project

FRESH_SECONDS = 3600
APP_NAME = "kinlore"
_DELETIONS_SECONDS = 60 * DAY
_HEAD = '<?xml version="1.0" encoding="utf-8"?>\n'


def write_files(project: Project) -> tuple[dict[str, bytes], int]:
    """Return each file by its name, and how many rows were read."""
    now = project.workspace.clock()
    with project.workspace.database.reading() as connection:
        standings = read_standings(connection, now)
        listed = deletions.c.cpid.is_not(None), deletions.c.deleted_at > now - _DELETIONS_SECONDS
        gone = connection.execute(select(deletions).where(*listed)).all()
    users, computers = [], []
    for person in _with_credit(standings.accounts.values()):
        if person.row.exported:
            identity = Identity(project, person.row)
            owner = person.row.id if person.row.shows_hosts else None
            users.append(records.user(person, identity.cpid, now))
            for host in _with_credit(person.parts):
                computers.append(records.host(host, identity, now, userid=owner))
    teams = [records.team(team, standings) for team in _with_credit(standings.teams.values())]
    tables = {"user": tag("users", users), "host": tag("hosts", computers)}
    tables["team"] = tag("teams", teams)
    for name, kind, field in (("user", accounts, "cpid"), ("host", hosts, "host_cpid")):
        rows = [tag(name, id=row.id, **{field: row.cpid}) for row in gone if row.kind == kind.name]
        tables[f"{name}_deleted"] = tag(f"{name}s_deleted", rows)
    files = {f"{name}.gz": gzip.compress(_file(xml), mtime=0) for name, xml in tables.items()}
    files |= {"tables.xml": _file(_totals(standings)), "db_dump.xml": _file(_contents(tables))}
    return files, standings.size + len(gone)


def set_consent(project: Project, connection: Connection, account: int, consents: bool) -> None:
    """Sites are told to drop whoever withdraws, as they are for a deleted account."""
    row, now = account_store.by_id(connection, account), project.workspace.clock()
    if consents == row.exported:
        return
    account_store.update(connection, account, exported=consents)
    identity, own = Identity(project, row), read_hosts(connection, hosts.c.account_id == account)
    ids = [(accounts, account, identity.cpid), *((hosts, h.id, identity.host_cpid(h)) for h in own)]
    for table, row_id, cpid in ids:
        if consents:
            connection.execute(deletions.delete().filter_by(kind=table.name, id=row_id))
        else:
            deletion_store.note(connection, table, row_id, now, cpid)


def _with_credit(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.credit.total > 0]


def _totals(standings: Standings) -> Markup:
    return tag(
        "tables",
        tag("applications", tag("application", name=APP_NAME)),
        update_time=int(standings.at),
        nusers_total=len(_with_credit(standings.accounts.values())),
        nteams_total=len(_with_credit(standings.teams.values())),
        nhosts_total=len(_with_credit(standings.hosts)),
        total_credit=f"{sum(host.credit.total for host in standings.hosts):f}",
    )


def _contents(tables: Iterable[str]) -> Markup:
    output = tag("output", compression="gzip")
    parts = [tag("enumeration", output, table=name, filename=name) for name in tables]
    return tag("boinc_db_dump_spec", parts)


def _file(document: Markup) -> bytes:
    return f"{_HEAD}{document}\n".encode()

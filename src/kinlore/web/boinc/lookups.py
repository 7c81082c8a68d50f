"""What account managers and statistics sites ask of accounts and teams."""

import re
from collections.abc import Mapping
from urllib.parse import quote_plus

from sqlalchemy import Connection

from kinlore.coordinator.reports.standings import Entry, read_hosts
from kinlore.coordinator.store import accounts, host_store, teams
from kinlore.coordinator.store.credit import Credit
from kinlore.coordinator.store.schema import hosts
from kinlore.web.boinc import records
from kinlore.web.boinc.accounts import REFUSED, UNKNOWN, AccountError
from kinlore.web.boinc.identity import Identity
from kinlore.web.boinc.markup import Markup, tag
from kinlore.web.boinc.project import Project

_MOST_TEAMS = 100


def account_info(project: Project, given: Mapping[str, str]) -> Markup:
    key = given.get("account_key", "")
    with project.workspace.database.writing(durably=False) as connection:
        row = accounts.by_id(connection, _owner(connection, key))
        weak_key, team = (
            accounts.weak_key(connection, row.id, key),
            teams.of_account(connection, row),
        )
    return tag(
        "am_get_info_reply",
        success=True,
        id=row.id,
        name=quote_plus(row.public_name or row.name),
        country=records.COUNTRY,
        weak_auth=weak_key,
        cpid=Identity(project, row).cpid,
        create_time=int(row.created_at),
        global_prefs="",
        project_prefs="",
        show_hosts=int(row.shows_hosts),
        teamid=row.team_id or 0,
        venue="",
        teamfounder=bool(team and team.founder_id == row.id),
    )


def show_user(project: Project, given: Mapping[str, str]) -> Markup:
    """Without its key, an account has a cpid only if it agreed to the export."""
    now = project.workspace.clock()
    if not given.get("auth"):
        person = find(project.standings.get().accounts, given.get("userid", ""), "account")
        cpid = Identity(project, person.row).cpid if person.row.exported else None
        return records.user(person, cpid, now)
    with project.workspace.database.reading() as connection:
        row = accounts.by_id(connection, _owner(connection, given["auth"]))
        own = [
            Entry(host, host_store.read_profile(host.profile).name, Credit.of(host))
            for host in read_hosts(connection, hosts.c.account_id == row.id)
        ]
    person = Entry(row, row.public_name or row.name, sum((h.credit for h in own), Credit()))
    identity = Identity(project, row)
    computers = [records.host(host, identity, now, domain_name=host.name) for host in own]
    return records.user(person, identity.cpid, now, *computers)


def look_up_teams(project: Project, given: Mapping[str, str]) -> Markup:
    standings = project.standings.get()
    if given.get("team_id"):
        return records.team(find(standings.teams, given["team_id"], "team"), standings)
    found = sorted(standings.teams.values(), key=lambda t: -t.credit.as_of(standings.at).recent)
    if ids := given.get("team_ids"):
        wanted = {number.strip() for number in ids.split(",")}
        found = [team for team in found if str(team.row.id) in wanted]
    else:
        part = given.get("team_name", "").casefold()
        found = [team for team in found if part in team.name.casefold()]
    return tag("teams", [records.team(team, standings) for team in found[:_MOST_TEAMS]])


def refuse_change(project: Project, given: Mapping[str, str]) -> Markup:
    """BOINC's own server has these calls switched off too, because of spam."""
    raise AccountError(REFUSED, "Accounts and teams are changed on the project's web site only.")


def find(entries: Mapping[int, Entry], number: str, what: str) -> Entry:
    if not re.fullmatch("[0-9]{1,18}", number) or int(number) not in entries:
        raise AccountError(UNKNOWN, f"There is no such {what}.")
    return entries[int(number)]


def _owner(connection: Connection, key: str) -> int:
    if (account := accounts.authenticate(connection, key)) is None:
        raise AccountError(UNKNOWN, "This account key is unknown, revoked or weak.")
    return account

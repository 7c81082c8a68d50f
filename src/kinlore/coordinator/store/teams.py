"""Teams. As in BOINC, a team keeps the credit that an account earned while it was a member."""

import re
import unicodedata
from dataclasses import astuple
from typing import Any

from sqlalchemy import Connection, Row, func, select

from kinlore.base.errors import InputError, brief, printable, suggestion
from kinlore.coordinator.store.accounts import by_id, clean_name, update
from kinlore.coordinator.store.credit import Credit, credit_of
from kinlore.coordinator.store.schema import accounts, teams

MOST_DESCRIPTION_CHARACTERS = 1000


def find(connection: Connection, name: str) -> Row[Any]:
    if team := connection.execute(select(teams).filter_by(folded_name=_fold(name))).first():
        return team
    advice = suggestion(name, connection.scalars(select(teams.c.name)))
    raise InputError(f"There is no team {brief(name)}.{advice}")


def of_account(connection: Connection, account: Row[Any]) -> Row[Any] | None:
    return connection.execute(select(teams).filter_by(id=account.team_id)).first()


def found(connection: Connection, account: int, name: str, now: float) -> int:
    name = clean_name(name)
    if connection.scalar(select(teams.c.id).filter_by(folded_name=_fold(name))):
        raise InputError(f"There is a team {brief(name)} already. Join it, or choose another name.")
    row = {"name": name, "folded_name": _fold(name), "description": "", "url": "", "is_open": True}
    connection.execute(teams.insert().values(**row, created_at=now))
    return join(connection, account, name, now)


def join(connection: Connection, account: int, name: str, now: float) -> int:
    team = find(connection, name)
    if by_id(connection, account).team_id == team.id:
        return team.id
    if not team.is_open:
        raise InputError(f"The team {brief(team.name)} takes no new members.")
    leave(connection, account)
    had = credit_of(connection, account_id=account).as_of(now)
    update(connection, account, team_id=team.id, joined_with=astuple(had))
    _update(connection, team.id, founder_id=team.founder_id or account)
    return team.id


def leave(connection: Connection, account: int) -> None:
    """The longest member follows a founder. A team with no member and no credit is removed."""
    member = by_id(connection, account)
    if (team := of_account(connection, member)) is None:
        return
    kept = Credit.of(team) + share_of(member, credit_of(connection, account_id=account))
    update(connection, account, team_id=None, joined_with=None)
    _update(connection, team.id, credit=kept.total, recent_credit=kept.recent, credited_at=kept.at)
    members = select(accounts.c.id).filter_by(team_id=team.id)
    longest = connection.scalar(members.order_by(func.json_extract(accounts.c.joined_with, "$[2]")))
    if not (longest or kept.total):
        remove(connection, team.id)
    elif team.founder_id == account:
        _update(connection, team.id, founder_id=longest, is_open=team.is_open or not longest)


def describe(connection: Connection, team: int, description: str, url: str, is_open: bool) -> None:
    description, url = printable(description, "\n").strip(), url.strip()
    if len(description) > MOST_DESCRIPTION_CHARACTERS:
        raise InputError(f"A description has up to {MOST_DESCRIPTION_CHARACTERS:,} characters.")
    if url and not (re.fullmatch(r"(?i)https?://\S{1,200}", url) and url.isprintable()):
        raise InputError("A web site begins with https:// or http://, in 200 characters.")
    _update(connection, team, description=description, url=url, is_open=is_open)


def remove(connection: Connection, team: int) -> None:
    connection.execute(accounts.update().filter_by(team_id=team).values(team_id=None))
    connection.execute(teams.delete().filter_by(id=team))


def share_of(member: Row[Any], credit: Credit) -> Credit:
    """Return the part of a member's credit that is its team's too."""
    return credit.since(Credit(*member.joined_with))


def _update(connection: Connection, team: int, **values: Any) -> None:
    connection.execute(teams.update().filter_by(id=team).values(values))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()

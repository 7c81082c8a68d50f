"""A volunteer's own account, and the forms that change it."""

from collections.abc import Callable
from functools import partial

from fastapi import Response
from sqlalchemy import Connection

from kinlore.base.errors import InputError
from kinlore.coordinator.dispatch import volunteers
from kinlore.coordinator.dispatch.volunteers import Preferences
from kinlore.coordinator.reports import host_status
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import teams
from kinlore.coordinator.store.credit import credit_of
from kinlore.coordinator.store.schema import studies
from kinlore.units.protocol import MAX_SLOTS
from kinlore.web.boinc import accounts, export
from kinlore.web.boinc.identity import Identity
from kinlore.web.site import sign_in
from kinlore.web.site.home import OFFERED
from kinlore.web.site.visit import Site, Visit

_NEWS = {
    "signed-up": "Your account is ready. Now add the project in BOINC, as an existing user.",
    "finish": "Thank you. BOINC fetches tasks by itself from now on.",
    "profile": "Saved.",
    "work": "Saved. It applies from your computers' next contact.",
    "join": "You have joined the team. It gets the credit that you earn from now on.",
    "found": "You have started the team, and are its founder.",
    "leave": "You have left the team.",
    "team": "Saved.",
    "password": "Your password is set, and other browsers are signed out.",
}
_Change = Callable[[Visit, Connection], object]


def add_routes(site: Site) -> None:
    site.get("/account", _account_page)
    site.get("/account/finish", _finish_page, signed_in=True)
    site.post("/account/password", _set_password)
    site.post("/account/delete", _delete)
    changes: dict[str, _Change] = {
        "finish": _finish,
        "profile": _set_profile,
        "work": _choose_work,
        "join": lambda v, connection: teams.join(connection, v.account, v.field("team"), v.now),
        "found": lambda v, connection: teams.found(connection, v.account, v.field("team"), v.now),
        "leave": lambda v, connection: teams.leave(connection, v.account),
        "team": _describe_team,
    }
    for name, change in changes.items():
        site.post(f"/account/{name}", partial(_save, name, change))


def _account_page(visit: Visit, problem: str | None = None) -> Response:
    if not visit.account:
        return sign_in.sign_in_page(visit)
    with visit.database.writing(durably=False) as connection:
        weak_key = account_store.weak_key(connection, visit.account, visit.key)
    with visit.database.reading() as connection:
        row = account_store.by_id(connection, visit.account)
        wishes = volunteers.preferences_of(row)
        offered = connection.scalars(OFFERED.with_only_columns(studies.c.name)).all()
        barred = row.barred_until > visit.now
        return visit.page(
            "account",
            400 if problem else 200,
            news=_NEWS.get(visit.asked("done")),
            problem=problem,
            account=row,
            barred=barred and account_store.describe_bar(row.barred_until, row.reason),
            credit=credit_of(connection, account_id=row.id).as_of(visit.now),
            hosts=host_status.read_hosts(connection, visit.now, row.id),
            team=teams.of_account(connection, row),
            wishes=wishes,
            studies=list(dict.fromkeys([*offered, *(wishes.studies or ())])),
            address=visit.project.decrypt(row.address),
            cpid=Identity(visit.project, row).cpid,
            weak_key=weak_key,
        )


def _finish_page(visit: Visit, problem: str | None = None) -> Response:
    with visit.database.reading() as connection:
        row = account_store.by_id(connection, visit.account)
        team = teams.of_account(connection, row)
    return visit.page("finish", 400 if problem else 200, account=row, team=team, problem=problem)


def _save(name: str, change: _Change, visit: Visit) -> Response:
    try:
        with visit.database.writing() as connection:
            change(visit, connection)
    except InputError as error:
        page = _finish_page if name == "finish" else _account_page
        return page(visit, f"Nothing was saved. {error}")
    return visit.go_to(f"account?done={name}")


def _set_profile(visit: Visit, connection: Connection) -> None:
    name = account_store.clean_name(given) if (given := visit.field("name").strip()) else None
    shows_hosts = "shows_hosts" in visit.form
    account_store.update(connection, visit.account, public_name=name, shows_hosts=shows_hosts)
    export.set_consent(visit.project, connection, visit.account, "export" in visit.form)


def _finish(visit: Visit, connection: Connection) -> None:
    _set_profile(visit, connection)
    if visit.field("team").strip():
        teams.join(connection, visit.account, visit.field("team"), visit.now)


def _choose_work(visit: Visit, connection: Connection) -> None:
    cap = visit.field("most_tasks").strip()
    try:
        wishes = Preferences(
            cpu="cpu" in visit.form,
            gpu="gpu" in visit.form,
            studies=tuple(visit.form.get("study", ())) or None,
            most_tasks=int(cap) if cap else None,
        )
    except ValueError:
        raise InputError(f"The most tasks must be empty, or from 1 to {MAX_SLOTS:,}.") from None
    volunteers.set_preferences(connection, visit.account, wishes)


def _describe_team(visit: Visit, connection: Connection) -> None:
    team = teams.of_account(connection, account_store.by_id(connection, visit.account))
    if not team or team.founder_id != visit.account:
        raise InputError("Only a team's founder can change it.")
    description, url = visit.field("description"), visit.field("url")
    teams.describe(connection, team.id, description, url, "open" in visit.form)


def _set_password(visit: Visit) -> Response:
    try:
        given = sign_in.new_password(visit)
        key = accounts.set_password(visit.project, visit.account, given, "end_keys" in visit.form)
    except InputError as error:
        return _account_page(visit, f"Nothing was saved. {error}")
    return visit.sign_in(key, "account?done=password")


def _delete(visit: Visit) -> Response:
    if "sure" not in visit.form:
        return _account_page(visit, "Nothing was deleted: tick the box first.")
    with visit.database.writing() as connection:
        export.set_consent(visit.project, connection, visit.account, False)
        volunteers.delete(visit.project.workspace, connection, visit.account)
    return visit.sign_out("account?done=deleted")

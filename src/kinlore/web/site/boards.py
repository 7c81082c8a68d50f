"""Leader boards for volunteers, teams and discoveries, and each volunteer's and team's page."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from fastapi import Response
from sqlalchemy import Row

from kinlore.coordinator.reports.standings import Entry, read_finders
from kinlore.coordinator.store.accounts import BANNED
from kinlore.web.boinc import lookups, routes
from kinlore.web.boinc.project import FRESH_SECONDS, Project
from kinlore.web.caching import Cached
from kinlore.web.guards import Refusal
from kinlore.web.site.visit import Site, Visit

PAGE_SIZE = 50


def add_routes(site: Site) -> None:
    site.get("/leaders", _volunteers)
    site.get("/teams", _teams)
    site.get("/teams/{id}", _team)
    finders = Cached(FRESH_SECONDS, partial(_read_finders, site.project))
    site.get("/discoveries", lambda v: v.page("discoveries", **_paged(v, finders.get())))
    # Statistics sites link to these two.
    site.get("/show_user.php", _volunteer)
    site.get("/team_display.php", lambda v: v.go_to(f"teams/{v.number('teamid')}"))


def _volunteers(visit: Visit) -> Response:
    standings = visit.project.standings.get()
    earners = [person for person in standings.accounts.values() if person.credit.total > 0]
    return visit.page("leaders", teams=standings.teams, **_ranked(visit, _not_banned(earners)))


def _volunteer(visit: Visit) -> Response:
    if visit.asked("format") == "xml":
        return routes.answer(visit.project, lookups.show_user, visit.request)
    standings = visit.project.standings.get()
    if not (person := standings.accounts.get(visit.number("userid"))):
        raise Refusal(404, "There is no such volunteer.")
    return visit.page("volunteer", person=person, team=standings.teams.get(person.row.team_id))


def _teams(visit: Visit) -> Response:
    part, teams = visit.asked("q").strip().casefold(), visit.project.standings.get().teams
    found = [team for team in teams.values() if part in team.name.casefold()]
    return visit.page("teams", **_ranked(visit, found))


def _team(visit: Visit) -> Response:
    standings = visit.project.standings.get()
    if not (team := standings.teams.get(visit.number("id"))):
        raise Refusal(404, "There is no such team. A new one can take a minute to appear.")
    is_member = any(member.row.id == visit.account for member in team.parts)
    told = {"founder": standings.accounts.get(team.row.founder_id), "is_member": is_member}
    return visit.page("team", team=team, **told, **_ranked(visit, _not_banned(team.parts)))


def _read_finders(project: Project) -> tuple[Sequence[Row[Any]], int]:
    with project.workspace.database.reading() as connection:
        rows = read_finders(connection)
    return rows, sum(row.discoveries for row in rows)


def _not_banned(people: Iterable[Entry]) -> list[Entry]:
    return [person for person in people if person.row.barred_until != BANNED]


def _ranked(visit: Visit, entries: list[Entry]) -> dict[str, Any]:
    order = "recent" if visit.asked("by") == "recent" else "total"
    entries.sort(key=lambda entry: -getattr(entry.credit.as_of(visit.now), order))
    return _paged(visit, entries) | {"order": order}


def _paged(visit: Visit, rows: Sequence[Any]) -> dict[str, Any]:
    page = visit.number("page") or 1
    start, end = (page - 1) * PAGE_SIZE, page * PAGE_SIZE
    return {"rows": list(enumerate(rows[start:end], start + 1)), "page": page} | {
        "has_next": len(rows) > end
    }

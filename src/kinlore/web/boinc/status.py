"""The server's status, under the names that BOINC's own status page uses."""

from collections.abc import Mapping

from sqlalchemy import func, select

from kinlore.coordinator.reports.host_status import units_on_offer
from kinlore.coordinator.store.credit import DAY
from kinlore.coordinator.store.schema import attempts, hosts, studies
from kinlore.coordinator.store.study import Study
from kinlore.web.boinc.export import APP_NAME
from kinlore.web.boinc.markup import Markup, tag
from kinlore.web.boinc.project import Project

_CREDIT_PER_GIGAFLOPS_DAY = 200
_DAEMONS = ("scheduler", "validator", "assimilator")  # All are in the process that answers.


def read(project: Project) -> dict[str, float]:
    standings = project.standings.get()
    running = select(func.count()).select_from(attempts).where(attempts.c.state == "running")
    running = running.join(hosts, hosts.c.id == attempts.c.host_id)
    running = running.where(hosts.c.account_id.is_not(None))
    served = select(studies.c.id).filter_by(state="running", served=True)
    with project.workspace.database.reading() as connection:
        own = [Study.by_id(project.workspace, connection, n) for n in connection.scalars(served)]
        counts: dict[str, float] = {
            "results_ready_to_send": sum(map(units_on_offer, own)),
            "results_in_progress": connection.scalar(running) or 0,
        }
    for kind, entries in (("users", list(standings.accounts.values())), ("hosts", standings.hosts)):
        credit = [entry.credit.as_of(standings.at) for entry in entries]
        counts[f"{kind}_with_credit"] = sum(each.total > 0 for each in credit)
        counts[f"{kind}_with_recent_credit"] = sum(each.recent > 1 for each in credit)
        new = sum(entry.row.created_at > standings.at - DAY for entry in entries)
        counts[f"{kind}_registered_in_past_24_hours"] = new
    recent = sum(host.credit.as_of(standings.at).recent for host in standings.hosts)
    return counts | {"current_floating_point_speed": round(recent / _CREDIT_PER_GIGAFLOPS_DAY, 2)}


def as_xml(project: Project, counts: Mapping[str, float]) -> Markup:
    daemons = [tag("daemon", host=project.name, command=d, status="running") for d in _DAEMONS]
    unsent, running = counts["results_ready_to_send"], counts["results_in_progress"]
    app = tag("app", id=1, name=APP_NAME, unsent=unsent, in_progress=running)
    states = tag("database_file_states", tag("tasks_by_app", app), **counts)
    return tag("server_status", tag("daemon_status", daemons), states)

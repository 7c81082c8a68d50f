"""A volunteer's own computers and tasks, with the names and logs that the public never sees."""

from fastapi import Response
from sqlalchemy import Connection, select

from kinlore.coordinator.reports import host_status, own_tasks
from kinlore.coordinator.store.schema import boinc_hosts
from kinlore.units.protocol import Evidence
from kinlore.web.boinc.advice import advice_for
from kinlore.web.guards import Refusal
from kinlore.web.site.visit import Site, Visit

_MOST_TASKS = 100


def add_routes(site: Site) -> None:
    site.get("/account/computers/{id}", _computer, signed_in=True)
    site.get("/account/tasks/{id}", _task, signed_in=True)


def _computer(visit: Visit) -> Response:
    with visit.database.reading() as connection:
        own = host_status.read_hosts(connection, visit.now, visit.account)
        if not (host := next((host for host in own if host.id == visit.number("id")), None)):
            raise Refusal(404, "You have no such computer.")
        tasks = own_tasks.of_host(connection, visit.account, host.id, _MOST_TASKS)
    return visit.page("computer", host=host, tasks=tasks)


def _task(visit: Visit) -> Response:
    with visit.database.reading() as connection:
        if not (task := own_tasks.with_evidence(connection, visit.account, visit.number("id"))):
            raise Refusal(404, "You have no such task.")
        advice = task.cause and advice_for(task.cause, boinc=_runs_boinc(connection, task.host_id))
    return visit.page("task", task=task, record=Evidence(**task.record or {}), advice=advice)


def _runs_boinc(connection: Connection, host: int) -> bool:
    return connection.scalar(select(boinc_hosts.c.host_id).filter_by(host_id=host)) is not None

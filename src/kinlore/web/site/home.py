"""The home page, which BOINC's client reads too, and the server's status."""

from typing import Any

from fastapi import Response
from sqlalchemy import Connection, select

from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.store import app_store, news
from kinlore.coordinator.store.schema import studies
from kinlore.web.boinc import status
from kinlore.web.boinc.hosts import TASK_MEMORY
from kinlore.web.boinc.markup import respond
from kinlore.web.site.visit import Site, Visit

_MOST_STUDIES, _MOST_NEWS = 200, 5
_SYSTEMS = {
    "windows_x86_64": "Windows on Intel or AMD",
    "x86_64-pc-linux-gnu": "Linux on Intel or AMD",
    "aarch64-unknown-linux-gnu": "Linux on ARM",
    "x86_64-apple-darwin": "macOS on Intel",
    "arm64-apple-darwin": "macOS on Apple silicon",
}
_USES = {
    app_store.SMALL: "",
    app_store.LARGE: ", for studies with large networks",
    app_store.CUDA: ", with an NVIDIA graphics card",
}
OFFERED = (
    select(studies.c.id, studies.c.env_steps)
    .where(studies.c.served, studies.c.state.in_(["running", "paused"]))
    .order_by(studies.c.id)
    .limit(_MOST_STUDIES)
)


def add_routes(site: Site) -> None:
    site.get("/", _home)
    site.get("/server_status.php", _status)
    site.get("/stats/", lambda visit: visit.page("export"))


def _home(visit: Visit) -> Response:
    with visit.database.reading() as connection:
        apps = sorted(app_store.current(connection).values(), key=_place)
        shown, items = _studies(connection), news.latest(connection, _MOST_NEWS)
    return visit.page("home", apps=apps, systems=_SYSTEMS, uses=_USES, studies=shown, items=items)


def _place(app: app_store.App) -> tuple[str, int]:
    return app.build.platform, app.build.disk


def _studies(connection: Connection) -> list[dict[str, Any]]:
    shown = []
    for row in connection.execute(OFFERED).all():
        view = StudyView.of(connection, row.id)
        needs = view.needs(view.settings.main_kind)
        study = view.settings.model_dump(include={"env", "description", "slice_seconds"})
        study |= {"id": row.id, "name": view.row.name, "state": view.row.state}
        study |= {"memory": needs.memory + TASK_MEMORY, "gpu_memory": needs.gpu_memory}
        shown.append(study | {"done": min(row.env_steps / view.settings.env_steps, 1)})
    return shown


def _status(visit: Visit) -> Response:
    counts = status.read(visit.project)
    if visit.asked("xml"):
        return respond(status.as_xml(visit.project, counts))
    return visit.page("status", counts=counts)

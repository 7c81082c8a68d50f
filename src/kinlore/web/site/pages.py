"""Pages for volunteers: what the project is, and their own account."""

from typing import Any
from urllib.parse import parse_qs

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy import Connection, select

from kinlore.base.sizes import MB
from kinlore.coordinator.dispatch import volunteers
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.dispatch.volunteers import Preferences
from kinlore.coordinator.reports import host_status
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import app_store
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.study import Study
from kinlore.units.protocol import MAX_SLOTS
from kinlore.web.boinc import accounts
from kinlore.web.boinc.hosts import TASK_MEMORY
from kinlore.web.boinc.project import Project
from kinlore.web.guards import caller_address, read_body
from kinlore.web.templating import page

Form = dict[str, list[str]]
_MOST_STUDIES = 200


def add_routes(app: FastAPI, project: Project) -> None:
    @app.get("/")
    def home(request: Request) -> Response:
        with project.workspace.database.reading() as connection:
            apps = list(app_store.current(connection).values())
            shown = _studies(project, connection)
        return page(
            "home.html", project=project, url=project.url(request), apps=apps, studies=shown
        )

    @app.get("/account")
    def sign_in() -> Response:
        return page("account.html", project=project)

    # There is no cookie: each form carries the key, so no other site can send one in its name.
    @app.post("/account")
    async def account(request: Request) -> Response:
        project.password_rate.spend(caller_address(request))
        form = parse_qs((await read_body(request, MB // 4)).decode(errors="replace"))
        return await run_in_threadpool(_account, project, form)


def _studies(project: Project, connection: Connection) -> list[dict[str, Any]]:
    query = select(studies).filter_by(served=True).where(studies.c.state.in_(["running", "paused"]))
    shown = []
    for row in connection.execute(query.order_by(studies.c.id).limit(_MOST_STUDIES)).all():
        study, view = Study(project.workspace, connection, row), StudyView.of(connection, row.id)
        needs = view.needs(study.settings.main_kind)
        settings = study.settings.model_dump(include={"env", "description", "slice_seconds"})
        shown.append(
            {"name": row.name, "state": row.state, "settings": settings, "needs": needs}
            | {
                "memory": needs.memory + TASK_MEMORY,
                "done": row.env_steps / study.settings.env_steps,
            }
        )
    return shown


def _account(project: Project, form: Form) -> Response:
    def field(name: str) -> str:
        return form.get(name, [""])[0]

    def refuse(problem: str) -> Response:
        return page("account.html", 403, project=project, problem=problem)

    key, workspace = field("key").strip(), project.workspace
    try:
        given = accounts.as_the_client_sends(field("email"), field("password"))
        key = key or accounts.look_up(project, given)
    except accounts.AccountError:
        return refuse("That address and password are not an account's.")
    with workspace.database.writing() as connection:
        if (account := account_store.authenticate(connection, key)) is None:
            return refuse("That key is unknown, or has been revoked.")
        news = problem = None
        if field("action") == "delete" and field("sure"):
            volunteers.delete(workspace, connection, account)
            news = "Your account is deleted. Now remove the project in BOINC."
            return page("account.html", project=project, news=news)
        if field("action") == "delete":
            problem = "Nothing was deleted: tick the box first."
        elif field("action") == "save":
            try:
                volunteers.set_preferences(connection, account, _wishes(form))
                news = "Saved. It applies from your computers' next contact."
            except ValueError:
                problem = f"Nothing was saved: the cap must be empty, or from 1 to {MAX_SLOTS:,}."
        row, now = volunteers.by_id(connection, account), workspace.clock()
        wishes = volunteers.preferences_of(row)
        names = [study["name"] for study in _studies(project, connection)]
        barred = account_store.describe_bar(row.barred_until, row.reason)
        return page(
            "account.html", 400 if problem else 200, project=project, news=news, problem=problem,
            key=key, name=row.name, wishes=wishes,
            hosts=host_status.read_hosts(connection, now, account),
            studies=list(dict.fromkeys([*names, *(wishes.studies or ())])),
            barred=row.barred_until > now and barred,
        )  # fmt: skip


def _wishes(form: Form) -> Preferences:
    cap = form.get("most_tasks", [""])[0].strip()
    return Preferences(
        cpu="cpu" in form,
        gpu="gpu" in form,
        studies=tuple(form.get("study", ())) if form.get("which") == ["chosen"] else None,
        most_tasks=int(cap) if cap else None,
    )

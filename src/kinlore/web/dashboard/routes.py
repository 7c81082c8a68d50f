"""Each page, and the JSON routes that hold its data."""

import asyncio
import importlib.util
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse

from kinlore.base.files import PACKAGE_ROOT
from kinlore.base.formatting import percent
from kinlore.coordinator.reports import verdicts
from kinlore.coordinator.reports.csv_files import comparison_csv
from kinlore.coordinator.reports.search.fields import TARGETS
from kinlore.coordinator.reports.search.query import QueryError
from kinlore.coordinator.store.workspace import Workspace
from kinlore.web.dashboard import charts, designs, family_tree, lineage
from kinlore.web.dashboard.asked import Asked
from kinlore.web.dashboard.group_tables import tables_of
from kinlore.web.dashboard.paging import Document, View, describe_page, page_of
from kinlore.web.dashboard.public import PublicReader
from kinlore.web.dashboard.reader import Reader
from kinlore.web.dashboard.replays import Replays
from kinlore.web.guards import RateLimit, Refusal, caller_address
from kinlore.web.templating import page, root_of

_STATIC = PACKAGE_ROOT / "web" / "static"
_PAGES_PER_SECOND, _BURST, _MOST_WAITING = 20, 200, 64
_REPLAY_POLL_SECONDS = 0.2


Read = Callable[[Reader, Asked], Document]


def _listing(among: str) -> Read:
    return lambda reader, asked: reader.listing(among, asked.query, asked.view())


def _family(reader: Reader, asked: Asked) -> Document:
    return lineage.family(reader.open(asked.id), asked.view().page)


_DOCUMENTS: dict[str, Read] = {
    **{f"/{among}": _listing(among) for among in TARGETS},
    "/comparison": lambda reader, asked: reader.comparison(asked.query, asked.view(), asked.axes),
    "/studies/{id}": lambda reader, asked: reader.study(asked.id),
    "/studies/{id}/generations": lambda reader, asked: reader.generations(asked.id, asked.view()),
    "/studies/{id}/family": _family,
    "/studies/{id}/finders": lambda reader, asked: reader.finders(asked.id, asked.view()),
    "/studies/{id}/agents/{agent}": lambda r, asked: r.agent(asked.id, asked.text("agent")),
    "/studies/{id}/problems": designs.problems,
    "/studies/{id}/problems/{seed}": designs.problem,
    "/capacity": lambda reader, asked: reader.capacity(),
    "/credit": lambda reader, asked: reader.credit(asked.view()),
    "/failures": lambda reader, asked: reader.failures(),
    "/attempts/{id}": lambda reader, asked: reader.attempt(asked.id),
}


def _studies(reader: Reader, asked: Asked) -> Document:
    found = reader.listing("studies", asked.query, asked.view())
    groups = reader.comparison(asked.query, asked.view("groups_"), asked.axes)
    return {"found": found, "groups": groups, "tables": tables_of(groups, asked.axes.against)}


def _study(reader: Reader, asked: Asked) -> Document:
    if reader.open(asked.id).settings.designs:
        return designs.study_page(reader, asked)
    study, family = reader.study(asked.id), _family(reader, asked)
    mutants = [agent for agent in family["items"][::-1] if agent["mutations"]]
    return {
        "study": study,
        "generations": reader.generations(asked.id, None)["items"],
        "family": family,
        "tree": family_tree.lay_out(family),
        "mutations": page_of(mutants, asked.view("mutations_", size=12)),
        "models": page_of(study.get("models", []), asked.view("models_")),
    }


def _agent(reader: Reader, asked: Asked) -> Document:
    agent = reader.agent(asked.id, asked.text("agent"))
    own = {"study_id": asked.id, "finder": agent["name"]}
    return {
        "study": reader.study(asked.id),
        "agent": agent,
        "parents": page_of(agent["parents"], asked.view("parents_", size=8)),
        "line": page_of(agent["line"], asked.view("line_")),
        "finders": page_of(
            lineage.by_finder(agent["finders"]), asked.view("finders_", "-discoveries", size=12)
        ),
        "found": reader.listing("discoveries", "", asked.view(sort="-return", size=12), **own),
    }


def _corpus(reader: Reader, asked: Asked) -> Document:
    return {
        "study": reader.study(asked.id),
        "found": reader.listing("discoveries", "", asked.view(sort="-return"), study_id=asked.id),
        "finders": reader.finders(asked.id, asked.view("finders_", size=8)),
        "generations": reader.generations(asked.id, None)["items"],
    }


def _hosts(reader: Reader, asked: Asked) -> Document:
    found = reader.listing("hosts", asked.query, asked.view())
    credit = reader.credit(asked.view("credit_"))
    return {"found": found, "capacity": reader.capacity(), "credit": credit}


def _failures(reader: Reader, asked: Asked) -> Document:
    cause = {"cause": asked.text("cause")} if asked.text("cause") else {}
    found = reader.listing("attempts", "", asked.view(), state="failed", **cause)
    failures = reader.failures()
    causes = page_of(failures["items"], asked.view("causes_"))
    return {"found": found, "causes": causes, "counted": failures["counted"]} | cause


def _search(reader: Reader, asked: Asked) -> Document:
    return {"found": reader.listing(asked.among, asked.query, asked.view())}


_PAGES: dict[str, tuple[str, Read]] = {
    "/studies": ("studies", _studies),
    "/studies/{id}": ("study", _study),
    "/studies/{id}/corpus": ("corpus", _corpus),
    "/studies/{id}/agents/{agent}": ("agent", _agent),
    "/studies/{id}/problems/{seed}": ("design_problem", designs.problem_page),
    "/hosts": ("hosts", _hosts),
    "/failures": ("failures", _failures),
    "/attempts/{id}": ("attempt", lambda reader, asked: {"attempt": reader.attempt(asked.id)}),
    "/search": ("search", _search),
}
_TOOLS: dict[str, object] = {
    "charts": charts,
    "percent": percent,
    "verdicts": verdicts,
    "changes": lineage.describe_changes,
    "describe_page": describe_page,
}


class _BadQuery(Refusal):
    pass


class Dashboard:
    """A public one shows only what is listed, and leaves the workers half of the server's time."""

    def __init__(self, workspace: Workspace, *, public: bool, has_home: bool = False) -> None:
        self._workspace, self._public, self._has_home = workspace, public, has_home
        self._reader = PublicReader if public else Reader
        self._replays = Replays(workspace.path, public=public)
        self._rate, self._turn = RateLimit(_PAGES_PER_SECOND, _BURST), asyncio.Lock()
        self._waiting, self._free_at = 0, 0.0

    def add_routes(self, app: FastAPI) -> None:
        for path, read in _DOCUMENTS.items():
            app.add_route(f"/api{path}", self._endpoint(self._json, read))
        replay: dict[str, tuple[str, Read]] = {"/studies/{id}/replay": ("replay", self._replay)}
        for path, (template, read) in (_PAGES | replay).items():
            app.add_route(path, self._endpoint(self._page, template, read))
        app.add_route("/comparison.csv", self._endpoint(self._csv))
        app.add_route("/studies/{id}/replay.gif", self._picture)
        app.add_route("/static/{name}", _static)

    def _endpoint(self, make: Callable[..., Response], *arguments: Any) -> Any:
        async def endpoint(request: Request) -> Response:
            self._admit(request)
            self._waiting += 1
            try:
                async with self._turn:
                    await asyncio.sleep(self._free_at - time.monotonic())
                    began = time.monotonic()
                    try:
                        return await run_in_threadpool(make, request, *arguments)
                    finally:
                        self._free_at = 2 * time.monotonic() - began if self._public else 0.0
            finally:
                self._waiting -= 1

        return endpoint

    def _admit(self, request: Request) -> None:
        if self._public:
            self._rate.spend(caller_address(request))
        # Another site could otherwise point its own name here, and read the pages.
        elif not re.fullmatch(r"localhost|127\.[0-9.]+|::1", request.url.hostname or ""):
            raise Refusal(403, "Open the dashboard as localhost.")
        if self._waiting >= _MOST_WAITING:
            raise Refusal(503, "Too many people are browsing just now.")

    def _read(self, read: Read, asked: Asked) -> Document:
        with self._workspace.database.reading() as connection:
            try:
                return read(self._reader(self._workspace, connection), asked)
            except QueryError as error:
                raise _BadQuery(400, str(error)) from None

    def _json(self, request: Request, read: Read) -> Response:
        return JSONResponse(self._read(read, Asked(request)))

    def _csv(self, request: Request) -> Response:
        def read(reader: Reader, asked: Asked) -> Document:
            return reader.comparison(asked.query, asked.view("groups_"), asked.axes, for_file=True)

        table = comparison_csv(self._read(read, Asked(request))["items"])
        saved_as = {"content-disposition": 'attachment; filename="comparison.csv"'}
        return Response(table, headers=saved_as, media_type="text/csv")

    def _page(self, request: Request, template: str, read: Read) -> Response:
        frame = {
            "root": root_of(request),
            "section": template,
            "has_home": self._has_home,
            **_TOOLS,
        }
        frame |= {"public": self._public, "asked": (asked := Asked(request))}
        try:
            document = self._read(read, asked)
            if template == "study" and document["study"]["problems"]:
                template = "design"
            return page(f"dashboard/{template}.html", **frame, **document)
        except _BadQuery as error:
            return page("dashboard/search.html", **frame, problem=str(error))
        except Refusal as error:
            return page("dashboard/base.html", error.status, **frame, problem=str(error))

    def _replay(self, reader: Reader, asked: Asked) -> Document:
        """Asking for the page, or for its picture, puts the replay in the queue."""
        study, replay = reader.study(asked.id), None
        if name := asked.text("agent"):
            subject = reader.agent(asked.id, name)
            if subject["has_weights"]:
                replay = self._replays.request(study["name"], f"--agent={name}", asked.id)
        else:
            which = {"study_id": asked.id, "id": asked.number("discovery")}
            if not (found := reader.listing("discoveries", "", View(), **which)["items"]):
                raise Refusal(404, "This study has no such discovery, or no longer.")
            subject = found[0]
            identity = tuple(subject.values())  # A trimmed discovery's number is given again.
            replay = self._replays.request(study["name"], f"--discovery={subject['id']}", identity)
        return {"study": study, "subject": subject, "is_agent": bool(name), "replay": replay}

    async def _picture(self, request: Request) -> Response:
        self._admit(request)
        replay = (await run_in_threadpool(self._read, self._replay, Asked(request)))["replay"]
        if replay is None:
            raise Refusal(404, "This agent's weights are not kept.")
        if replay.state == "refused":
            raise Refusal(503, "Too many replays are waiting just now.")
        while replay.state in ("waiting", "recording"):
            await asyncio.sleep(_REPLAY_POLL_SECONDS)
        if replay.state == "failed":
            raise Refusal(409, replay.problem)
        return Response(replay.gif, media_type="image/gif")


async def _static(request: Request) -> Response:
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    files = {name: _STATIC / name for name in ("dashboard.css", "dashboard.js")}
    files["plotly.min.js"] = Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    if (file := files.get(request.path_params["name"])) is None:
        raise Refusal(404, "There is no such file.")
    # Ours are small, and must match the pages after an upgrade.
    kept = "no-cache" if file.parent == _STATIC else "max-age=3600"
    return FileResponse(file, headers={"cache-control": kept})

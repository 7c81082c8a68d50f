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
from kinlore.coordinator.reports.search.fields import TARGETS
from kinlore.coordinator.reports.search.query import QueryError
from kinlore.coordinator.store.workspace import Workspace
from kinlore.web.dashboard import charts
from kinlore.web.dashboard.public import PublicReader
from kinlore.web.dashboard.reader import Document, Reader
from kinlore.web.dashboard.replays import Replays
from kinlore.web.guards import RateLimit, Refusal, caller_address
from kinlore.web.templating import page

_STATIC = PACKAGE_ROOT / "web" / "static"
_PAGES_PER_SECOND, _BURST, _MOST_WAITING = 20, 200, 64
_LAST_PAGE = 1_000_000


class Asked:
    """What a request's address says."""

    def __init__(self, request: Request) -> None:
        self._values = {**request.query_params, **request.path_params}
        self.query, self.among = self.text("q"), self.text("in") or "studies"
        self.page = min(self.number("page") or 1, _LAST_PAGE)
        self.id = self.number("id")

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def number(self, name: str) -> int:
        if not re.fullmatch("[0-9]{0,18}", text := self.text(name)):
            raise Refusal(400, f"{name} must be a whole number.")
        return int(text or 0)


Read = Callable[[Reader, Asked], Document]


def _listing(among: str) -> Read:
    return lambda reader, asked: reader.listing(among, asked.query, asked.page)


_DOCUMENTS: dict[str, Read] = {
    **{f"/{among}": _listing(among) for among in TARGETS},
    "/comparison": lambda reader, asked: reader.comparison(asked.query, asked.page),
    "/studies/{id}": lambda reader, asked: reader.study(asked.id),
    "/studies/{id}/generations": lambda reader, asked: reader.generations(asked.id, asked.page),
    "/studies/{id}/family": lambda reader, asked: reader.family(asked.id, asked.page),
    "/studies/{id}/finders": lambda reader, asked: reader.finders(asked.id, asked.page),
    "/capacity": lambda reader, asked: reader.capacity(),
    "/credit": lambda reader, asked: reader.credit(asked.page),
    "/failures": lambda reader, asked: reader.failures(),
    "/attempts/{id}": lambda reader, asked: reader.attempt(asked.id),
}


def _studies(reader: Reader, asked: Asked) -> Document:
    found = reader.listing("studies", asked.query, asked.page)
    return {"found": found, "groups": reader.comparison(asked.query, asked.page)["items"]}


def _study(reader: Reader, asked: Asked) -> Document:
    curve, family = reader.generations(asked.id, None), reader.family(asked.id, asked.page)
    return {"study": reader.study(asked.id), "generations": curve["items"], "family": family}


def _corpus(reader: Reader, asked: Asked) -> Document:
    found = reader.listing("discoveries", "", asked.page, "return", study_id=asked.id)
    told = {"study": reader.study(asked.id), "finders": reader.finders(asked.id, 1)}
    return told | {"found": found, "generations": reader.generations(asked.id, None)["items"]}


def _replay(reader: Reader, asked: Asked) -> Document:
    agent, discovery = asked.text("agent"), asked.number("discovery")
    among, which = ("agents", {"name": agent}) if agent else ("discoveries", {"id": discovery})
    if not (found := reader.listing(among, "", 1, study_id=asked.id, **which)["items"]):
        raise Refusal(404, "This study has no such agent or discovery, or no longer.")
    return {"study": reader.study(asked.id), "subject": found[0], "is_agent": bool(agent)}


def _hosts(reader: Reader, asked: Asked) -> Document:
    found = reader.listing("hosts", asked.query, asked.page)
    return {"found": found, "capacity": reader.capacity(), "credit": reader.credit(1)}


def _failures(reader: Reader, asked: Asked) -> Document:
    cause = {"cause": asked.text("cause")} if asked.text("cause") else {}
    found = reader.listing("attempts", "", asked.page, state="failed", **cause)
    return {"found": found, "failures": reader.failures()} | cause


_PAGES: dict[str, tuple[str, Read]] = {
    "/studies": ("studies", _studies),
    "/studies/{id}": ("study", _study),
    "/studies/{id}/corpus": ("corpus", _corpus),
    "/studies/{id}/replay": ("replay", _replay),
    "/hosts": ("hosts", _hosts),
    "/failures": ("failures", _failures),
    "/attempts/{id}": ("attempt", lambda reader, asked: {"attempt": reader.attempt(asked.id)}),
    "/search": (
        "search",
        lambda r, asked: {"found": r.listing(asked.among, asked.query, asked.page)},
    ),
}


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
        for path, (template, read) in _PAGES.items():
            app.add_route(path, self._endpoint(self._page, template, read))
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
            return read(self._reader(self._workspace, connection), asked)

    def _json(self, request: Request, read: Read) -> Response:
        try:
            return JSONResponse(self._read(read, Asked(request)))
        except QueryError as error:
            raise Refusal(400, str(error)) from None

    def _page(self, request: Request, template: str, read: Read) -> Response:
        # Links are relative, so that the pages work under a proxy's path too.
        root = "../" * (request.scope["path"].count("/") - 1) or "./"
        frame = {"root": root, "section": template, "has_home": self._has_home, "charts": charts}
        frame["public"] = self._public
        try:
            frame["asked"] = asked = Asked(request)
            return page(f"dashboard/{template}.html", **frame, **self._read(read, asked))
        except QueryError as error:
            return page("dashboard/search.html", **frame, problem=str(error))
        except Refusal as error:
            return page("dashboard/base.html", error.status, **frame, problem=str(error))

    async def _picture(self, request: Request) -> Response:
        self._admit(request)
        asked = Asked(request)

        def make() -> Response:
            shown = self._read(_replay, asked)
            kind, key = ("agent", "name") if shown["is_agent"] else ("discovery", "id")
            option = f"--{kind}={shown['subject'][key]}"
            return self._replays.picture(asked.id, shown["study"]["name"], option)

        return await run_in_threadpool(make)


async def _static(request: Request) -> Response:
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    files = {name: _STATIC / name for name in ("dashboard.css", "dashboard.js")}
    files["plotly.min.js"] = Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    if (file := files.get(request.path_params["name"])) is None:
        raise Refusal(404, "There is no such file.")
    return FileResponse(file, headers={"cache-control": "max-age=3600"})

"""The application, and a thread that serves it."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from kinlore.base.errors import InputError, KinloreError, WorkError, brief
from kinlore.base.extras import has_extra
from kinlore.base.platform import open_files
from kinlore.coordinator.dispatch.leases import TooLarge
from kinlore.coordinator.store.host_store import NotRegistered, OverLimit
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines import wire
from kinlore.units.protocol import Unreachable
from kinlore.web import workers
from kinlore.web.connections import Connections
from kinlore.web.dashboard.routes import Dashboard
from kinlore.web.guards import RateLimit, Refusal
from kinlore.web.templating import page, root_of

_STATUSES = {
    OverLimit: 400,
    NotRegistered: wire.NOT_REGISTERED,
    Unreachable: wire.FILE_MISSING,
    TooLarge: 413,
}
_SWITCH_SECONDS = 0.0005
_BACKLOG, _ACCEPTED_AT_ONCE = 2048, 16
# Of the open files. Each connection may hold one more, and slots and the database need theirs.
_CONNECTIONS_SHARE = 0.25


def create_app(workspace: Workspace, **project: Any) -> FastAPI:
    """`project` has what the operator says of the BOINC project."""
    app, rate = _new_app(), RateLimit()
    workers.add_routes(app, workspace, rate)

    @app.get("/healthz")
    async def healthz() -> Response:
        return JSONResponse({"status": "ok"})

    if has_extra("boinc"):
        from kinlore.web.boinc.project import Project
        from kinlore.web.boinc.routes import add_routes
        from kinlore.web.site.routes import add_routes as add_pages

        served = Project(workspace, rate, **project)
        add_pages(app, served)
        add_routes(app, served)
    else:
        app.add_route("/", _to_studies)
    Dashboard(workspace, public=True, has_home=has_extra("boinc")).add_routes(app)
    # Each of a claim's queries lets go of the interpreter, and must soon get it back from a page.
    sys.setswitchinterval(_SWITCH_SECONDS)
    return app


def create_dashboard(workspace: Workspace, *, public: bool) -> FastAPI:
    app = _new_app()
    app.add_route("/", _to_studies)
    Dashboard(workspace, public=public).add_routes(app)
    return app


async def _to_studies(request: Request) -> Response:
    return RedirectResponse("studies")


def _new_app() -> FastAPI:
    handlers: Any = dict.fromkeys((Refusal, KinloreError, OSError), _refuse)
    handlers |= {HTTPException: _refuse_route}
    return FastAPI(openapi_url=None, exception_handlers=handlers)  # Its docs load outside scripts.


async def _refuse_route(request: Request, error: HTTPException) -> Response:
    if not _wants_page(request):
        return await http_exception_handler(request, error)
    reason = "There is no page at this address. It may be mistyped, or out of date."
    return await _refuse(request, Refusal(error.status_code, reason))


async def _refuse(request: Request, error: Exception) -> Response:
    status, reason = _STATUSES.get(type(error)), str(error)
    if isinstance(error, Refusal):
        status = error.status
    elif status is None:  # It is the server's own trouble, and may name the server's folders.
        logging.getLogger("uvicorn.error").error(reason)
        status, reason = 503, "The server cannot do that just now. Its operator has the reason."
    response: Response = JSONResponse({"error": reason}, status)
    if _wants_page(request):
        title = HTTPStatus(status).phrase.capitalize()
        response = page("error.html", status, root=root_of(request), title=title, problem=reason)
    if status == 429:
        response.headers["retry-after"] = "1"
    return response


def _wants_page(request: Request) -> bool:
    is_api = request.scope["path"].startswith("/api/")
    return "text/html" in request.headers.get("accept", "") and not is_api


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {brief(host)}, port {port}: {reason}.") from None
    # Or each answer's body would wait 40 ms for the acknowledgement of its head.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def url_of(host: str, listening: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"


@contextmanager
def answering(app: FastAPI, listening: socket.socket) -> Iterator[None]:
    connections: Any = Connections(int(_CONNECTIONS_SHARE * open_files.raise_limit()))
    # asyncio accepts a whole backlog before any of it can be counted, so it is told a short one.
    config = uvicorn.Config(
        app, log_level="error", access_log=False, lifespan="off", timeout_graceful_shutdown=3,
        http=connections, ws="none", backlog=_ACCEPTED_AT_ONCE,
    )  # fmt: skip
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise WorkError("The HTTP server did not start.")
        listening.listen(_BACKLOG)
        yield
    finally:
        server.should_exit = True
        thread.join()

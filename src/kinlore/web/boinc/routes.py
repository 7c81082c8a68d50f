"""The addresses that BOINC clients, account managers and statistics sites call."""

from collections.abc import Callable, Mapping
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from kinlore.base.files import content_hash
from kinlore.base.sizes import MB
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import app_store
from kinlore.coordinator.store.host_store import OverLimit
from kinlore.web.boinc import accounts, export, feed, lookups, markup, scheduler, uploads
from kinlore.web.boinc.markup import Markup, respond, tag
from kinlore.web.boinc.project import Project
from kinlore.web.caching import Cached
from kinlore.web.guards import Refusal, body_pieces, caller_address, read_body

MOST_REQUEST_BYTES = 4 * MB
_BUSY_DELAY = 30
_BAD_KEY = (
    "This account key is unknown, or has been revoked. Remove the project in BOINC, and add it "
    "again if you still have an account."
)
Given = Mapping[str, str]
_LOOKUPS = {
    "am_get_info": lookups.account_info,
    "team_lookup": lookups.look_up_teams,
    "am_set_info": lookups.refuse_change,
    "create_team": lookups.refuse_change,
}


def add_routes(app: FastAPI, project: Project) -> None:
    @app.get("/get_project_config.php")
    def configuration(request: Request) -> Response:
        return respond(accounts.configuration(project, project.url(request)))

    app.add_route("/create_account.php", partial(_account_call, project, accounts.create))
    app.add_route("/lookup_account.php", partial(_account_call, project, accounts.look_up))
    for name, call in _LOOKUPS.items():
        app.add_route(f"/{name}.php", partial(_look_up, project, call), ["GET", "POST"])
    exported = Cached(export.FRESH_SECONDS, partial(export.write_files, project))

    @app.api_route("/stats/{name}", methods=["GET", "HEAD"])
    async def statistics(request: Request, name: str) -> Response:
        project.page_rate.spend(caller_address(request))
        if (data := (await run_in_threadpool(exported.get)).get(name)) is None:
            raise Refusal(404, "There is no such file.")
        etag = await run_in_threadpool(content_hash, data)
        kind = "application/gzip" if name.endswith(".gz") else "text/xml"
        return Response(data, headers={"etag": f'"{etag}"'}, media_type=kind)

    @app.get(f"/{feed.PATH}")
    async def notices(request: Request) -> Response:
        project.page_rate.spend(caller_address(request))
        return respond(await run_in_threadpool(feed.rss, project, project.url(request)))

    @app.post("/boinc/scheduler")
    async def schedule(request: Request) -> Response:
        try:
            return respond(await _schedule(project, request))
        except Refusal as error:
            return respond(scheduler.refusal(project, str(error), _BUSY_DELAY), error.status)

    @app.post("/boinc/upload")
    async def upload(request: Request) -> Response:
        try:
            return respond(await _upload(project, request))
        except uploads.UploadError as error:
            return respond(error.markup)
        except Refusal as error:
            return respond(uploads.answer(uploads.TRY_LATER, message=error), error.status)

    @app.get("/boinc/apps/{name}")
    def download_app(name: str) -> Response:
        with project.workspace.database.reading() as connection:
            if name not in app_store.files_in_use(connection):
                raise Refusal(404, "There is no such file.")
        return FileResponse(project.folder.apps / name, media_type="application/octet-stream")

    @app.get("/boinc/tasks/{name}")
    def download_input(name: str) -> Response:
        attempt = project.attempt_of_file(name, "in")
        if attempt is None or not project.file(attempt, "in").exists():
            raise Refusal(404, "There is no such file.")
        return FileResponse(project.file(attempt, "in"), media_type="application/octet-stream")


async def _account_call(
    project: Project, call: Callable[[Project, Given], str], request: Request
) -> Response:
    given = request.query_params
    try:
        project.admit_password(request, given.get("email_addr", ""))
        key = await run_in_threadpool(call, project, given)
    except accounts.AccountError as error:
        return respond(error.markup)
    except Refusal as error:
        return respond(accounts.AccountError(accounts.REFUSED, str(error)).markup, error.status)
    return respond(tag("account_out", authenticator=key))


async def _look_up(
    project: Project, call: Callable[[Project, Given], Markup], request: Request
) -> Response:
    project.page_rate.spend(caller_address(request))
    return await run_in_threadpool(answer, project, call, request)


def answer(
    project: Project, call: Callable[[Project, Given], Markup], request: Request
) -> Response:
    try:
        return respond(call(project, request.query_params))
    except accounts.AccountError as error:
        return respond(error.markup)


async def _schedule(project: Project, request: Request) -> Markup:
    body = await read_body(request, MOST_REQUEST_BYTES)
    try:
        document = await run_in_threadpool(markup.parse, body, "scheduler_request")
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    key = markup.text(document, "authenticator")
    with project.workspace.database.glancing() as connection:
        account = account_store.authenticate(connection, key, or_weak=True)
    if account is None:
        return scheduler.refusal(project, _BAD_KEY, notice=True)
    project.rate.spend(account)
    try:
        return await run_in_threadpool(
            lambda: scheduler.Exchange(project, project.url(request), document, account).answer()
        )
    except OverLimit as error:
        return scheduler.refusal(project, str(error))


async def _upload(project: Project, request: Request) -> Markup:
    """The data goes to disk as it comes, so that a broken upload can be resumed."""
    start, upload = b"", None
    async for piece in body_pieces(request):
        if upload is None:
            start += piece
            head, has_data, piece = start.partition(uploads.DATA_MARK)
            if len(head) > uploads.MOST_HEAD_BYTES:
                raise uploads.UploadError("The request's head is too long.")
            if not has_data:
                continue
            document = uploads.read_head(head, has_data=True)
            upload = await run_in_threadpool(uploads.Upload, project, document)
            project.rate.spend(upload.account)
        await run_in_threadpool(upload.write, piece)
    if upload:
        return await run_in_threadpool(upload.finish)
    if not (name := markup.text(uploads.read_head(start, has_data=False), "get_file_size")):
        raise uploads.UploadError("The request asks for nothing.")
    size = await run_in_threadpool(uploads.stored_bytes, project, name)
    return uploads.answer(uploads.STORED, file_size=size)

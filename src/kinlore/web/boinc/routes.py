"""The addresses that a BOINC client calls."""

from collections.abc import Callable, Mapping
from functools import partial

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from kinlore.base.sizes import MB
from kinlore.coordinator.store import accounts as account_store
from kinlore.coordinator.store import app_store
from kinlore.coordinator.store.host_store import OverLimit
from kinlore.web.boinc import accounts, markup, scheduler, uploads
from kinlore.web.boinc.markup import Markup, respond, tag
from kinlore.web.boinc.project import Project
from kinlore.web.guards import Refusal, body_pieces, caller_address, read_body

MOST_REQUEST_BYTES = 4 * MB
_BUSY_DELAY = 30


def add_routes(app: FastAPI, project: Project) -> None:
    @app.get("/get_project_config.php")
    def configuration(request: Request) -> Response:
        return respond(accounts.configuration(project, project.url(request)))

    app.add_route("/create_account.php", partial(_account_call, project, accounts.create))
    app.add_route("/lookup_account.php", partial(_account_call, project, accounts.look_up))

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
    project: Project, call: Callable[[Project, Mapping[str, str]], str], request: Request
) -> Response:
    project.password_rate.spend(caller_address(request))
    try:
        key = await run_in_threadpool(call, project, request.query_params)
    except accounts.AccountError as error:
        return respond(error.markup)
    return respond(tag("account_out", authenticator=key))


async def _schedule(project: Project, request: Request) -> Markup:
    body = await read_body(request, MOST_REQUEST_BYTES)
    try:
        document = await run_in_threadpool(markup.parse, body, "scheduler_request")
    except ValueError as error:
        raise Refusal(400, str(error)) from None
    with project.workspace.database.glancing() as connection:
        account = account_store.authenticate(connection, markup.text(document, "authenticator"))
    if account is None:
        return scheduler.refusal(project, "This account key is unknown, or has been revoked.")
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

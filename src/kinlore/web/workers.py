"""The worker protocol's routes. Every caller here is an untrusted host with a token."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

from kinlore.base.errors import WorkError
from kinlore.base.files import content_hash
from kinlore.base.sizes import MB
from kinlore.config.record import Record
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store import accounts, host_store
from kinlore.coordinator.store.host_store import Caller, NotRegistered
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines import wire
from kinlore.units.protocol import PROTOCOL_VERSION, Lease
from kinlore.web.guards import RateLimit, Refusal, declared_length, read_body, read_message

MOST_MESSAGE_BYTES, MOST_RESULT_BYTES = MB // 4, 8 * MB
_POLL_SECONDS = 0.001
_IDENTITY = re.compile(r"[\w-]{1,64}", re.ASCII)

_Answer = TypeVar("_Answer")
_Handler = Callable[[Request, WorkspaceCoordinator], Awaitable[Record | bytes]]


def add_routes(app: FastAPI, workspace: Workspace, rate: RateLimit) -> None:
    app.state.workspace, app.state.queue = workspace, asyncio.Lock()
    # Each host's newest worker. After the server restarts, the first to call counts as that.
    sessions: dict[Caller, str] = {}

    def add(method: str, path: str, handler: _Handler) -> None:
        async def endpoint(request: Request) -> Response:
            request.state.caller = caller = _caller(request, workspace, rate)
            session = request.headers.get(wire.SESSION_HEADER, "")[:64]
            # A restarted worker registers, and the one before it is never heard from again.
            if handler is not _register and sessions.get(caller, session) != session:
                raise Refusal(wire.IDENTITY_TAKEN, "Another worker has this one's identity.")
            answer = await handler(request, WorkspaceCoordinator(workspace, caller))
            if handler is _register or caller not in sessions:
                sessions[caller] = session
            if isinstance(answer, bytes):
                return Response(answer, media_type="application/octet-stream")
            return Response(answer.model_dump_json(), media_type="application/json")

        app.add_route(wire.PREFIX + path, endpoint, methods=[method])

    add("POST", "/claim", _claim)
    add("POST", "/attempts/{attempt}/progress", _progress)
    add("POST", "/register", _register)
    add("POST", "/leave", _leave)
    add("POST", "/attempts/{attempt}/result", _result)
    add("POST", "/attempts/{attempt}/failure", _failure)
    add("GET", "/attempts/{attempt}/blobs/{blob}", _download)
    add("PUT", "/attempts/{attempt}/blobs/{blob}", _upload)


def _caller(request: Request, workspace: Workspace, rate: RateLimit) -> Caller:
    headers = request.headers
    with workspace.database.glancing() as connection:  # A reader does not wait for writers.
        token = headers.get("authorization", "").removeprefix("Bearer ")
        account = accounts.authenticate(connection, token, or_weak=True)
    if account is None:
        raise Refusal(401, "The token is unknown or revoked. Ask the operator for another.")
    rate.spend(account)
    if (version := headers.get(wire.VERSION_HEADER, "none")) != str(PROTOCOL_VERSION):
        raise Refusal(
            400,
            f"The worker speaks protocol version {version[:20]}, and this server speaks "
            f"{PROTOCOL_VERSION}. Upgrade the older of the two.",
        )
    if not _IDENTITY.fullmatch(identity := headers.get(wire.HOST_HEADER, "")):
        raise Refusal(400, f"{wire.HOST_HEADER} must be 1 to 64 letters, digits or dashes.")
    return Caller(identity, account)


def _attempt(request: Request) -> int:
    if not re.fullmatch("[0-9]{1,18}", number := request.path_params["attempt"]):
        raise Refusal(400, "An attempt is a number.")
    return int(number)


async def _briefly(request: Request, call: Callable[..., _Answer], *arguments: int) -> _Answer:
    """A short call costs less than handing it to a thread, so these queue in the event loop."""
    state = request.app.state
    async with state.queue:
        while True:
            with state.workspace.database.if_free() as free:
                if free:
                    return call(*arguments)
            await asyncio.sleep(_POLL_SECONDS)


async def _register(request: Request, coordinator: WorkspaceCoordinator) -> Record:
    registration = await read_message(request, wire.Registration, MOST_MESSAGE_BYTES)
    profile = registration.profile
    if profile.memory is None or profile.disk is None:
        raise Refusal(400, "A host must say how much memory and disk it lends.")
    await run_in_threadpool(coordinator.register, profile)
    if shared := registration.shared_identity:
        with contextlib.suppress(NotRegistered):  # A restored backup may not know it.
            news = await run_in_threadpool(coordinator.part_from, shared, registration.attempts)
            logging.getLogger("uvicorn.error").error(news)
    return Record()


async def _leave(request: Request, coordinator: WorkspaceCoordinator) -> Record:
    def sign_off() -> None:
        with request.app.state.workspace.database.writing() as connection:
            host_store.sign_off(connection, request.state.caller)

    await run_in_threadpool(sign_off)
    return Record()


async def _claim(request: Request, coordinator: WorkspaceCoordinator) -> Record:
    claim = await read_message(request, wire.Claim, MOST_MESSAGE_BYTES)
    answer = await _briefly(request, coordinator.claim, claim.slot)
    if isinstance(answer, Lease):
        return wire.ClaimAnswer(lease=answer)
    return wire.ClaimAnswer(idle=answer)


async def _progress(request: Request, coordinator: WorkspaceCoordinator) -> Record:
    steps = (await read_message(request, wire.Progress, MOST_MESSAGE_BYTES)).env_steps
    go_on = await _briefly(request, coordinator.progress, _attempt(request), steps)
    return wire.ProgressAnswer(go_on=go_on)


async def _result(request: Request, coordinator: WorkspaceCoordinator) -> Record:
    result = await read_message(request, wire.Result, MOST_RESULT_BYTES)
    arguments = _attempt(request), result.manifest, result.evidence
    return wire.ResultAnswer(refusal=await run_in_threadpool(coordinator.submit, *arguments))


async def _failure(request: Request, coordinator: WorkspaceCoordinator) -> Record:
    report = await read_message(request, wire.FailureReport, MOST_MESSAGE_BYTES)
    await run_in_threadpool(coordinator.fail, _attempt(request), report.failure, report.evidence)
    return Record()


async def _download(request: Request, coordinator: WorkspaceCoordinator) -> bytes:
    blob = request.path_params["blob"]
    try:
        return await run_in_threadpool(coordinator.get_blob, _attempt(request), blob)
    except WorkError as error:
        if error.cause != "interrupted":
            raise
        raise Refusal(410, str(error)) from None


async def _upload(request: Request, coordinator: WorkspaceCoordinator) -> Record:
    attempt, length, blob = _attempt(request), declared_length(request), request.path_params["blob"]
    if not await run_in_threadpool(coordinator.wants_blob, attempt, length, blob):
        return Record()  # The answer to its result will say whether that was accepted.
    data = await read_body(request, length)
    if await run_in_threadpool(content_hash, data) != blob:
        raise Refusal(wire.FILE_MISSING, "The file does not have the hash that names it.")
    await run_in_threadpool(coordinator.put_blob, attempt, data)
    return Record()

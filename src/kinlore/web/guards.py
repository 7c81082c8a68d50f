"""Limits on what a request may cost, and the form of a refusal."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from fastapi import Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from kinlore.base.errors import printable
from kinlore.base.sizes import size
from kinlore.config.record import Record

_Message = TypeVar("_Message", bound=Record)
REQUESTS_PER_SECOND, BURST = 100, 500
_SILENCE_SECONDS = 60


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class RateLimit:
    """A bucket of tokens for each account. Only the event loop may use it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._buckets = clock, dict[int, tuple[float, float]]()

    def spend(self, account: int) -> None:
        now = self._clock()
        tokens, then = self._buckets.get(account, (BURST, now))
        tokens = min(BURST, tokens + (now - then) * REQUESTS_PER_SECOND)
        if tokens < 1:
            raise Refusal(429, f"An account may make {REQUESTS_PER_SECOND} requests a second.")
        self._buckets[account] = tokens - 1, now


def declared_length(request: Request) -> int:
    length = request.headers.get("content-length", "")
    if not (length.isascii() and length.isdigit() and len(length) < 20):
        raise Refusal(411, "The request must state its Content-Length.")
    return int(length)


async def read_body(request: Request, most: int) -> bytes:
    too_large = f"This request may have {size(most)}."
    if declared_length(request) > most:
        raise Refusal(413, too_large)
    body, loop = bytearray(), asyncio.get_running_loop()
    try:
        async with asyncio.timeout(_SILENCE_SECONDS) as timeout:
            async for piece in request.stream():
                body += piece
                if len(body) > most:
                    raise Refusal(413, too_large)
                if piece:
                    timeout.reschedule(loop.time() + _SILENCE_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "The request's body did not arrive.") from None
    return bytes(body)


async def read_message(request: Request, kind: type[_Message], most: int) -> _Message:
    body = await read_body(request, most)
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise Refusal(400, printable(f"{where}: {first['msg']}.")[:300]) from None

"""Limits on what a request may cost, and the form of a refusal."""

import asyncio
import contextlib
import ipaddress
import time
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from fastapi import Request
from pydantic import ValidationError

from kinlore.base.errors import printable
from kinlore.base.sizes import size
from kinlore.config.record import Record

_Message = TypeVar("_Message", bound=Record)
REQUESTS_PER_SECOND, BURST = 100, 500
_SILENCE_SECONDS = 60
_MOST_CALLERS = 100_000


class Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class RateLimit:
    """A bucket of tokens for each account or address. Only the event loop may use it."""

    def __init__(
        self, per_second: float = REQUESTS_PER_SECOND, burst: int = BURST,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:  # fmt: skip
        self._per_second, self._burst, self._clock = per_second, burst, clock
        self._buckets: dict[int | str, tuple[float, float]] = {}

    def spend(self, caller: int | str) -> None:
        now = self._clock()
        tokens, then = self._buckets.pop(caller, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        self._buckets[caller] = tokens - (tokens >= 1), now
        if len(self._buckets) > _MOST_CALLERS:
            del self._buckets[next(iter(self._buckets))]
        if tokens < 1:
            most = f"{60 * self._per_second:,g} such requests a minute"
            raise Refusal(429, f"One caller may make {most}. Wait a moment, and try again.")


def caller_address(request: Request) -> str:
    """One subscriber has a whole /64 of IPv6, so that counts as one caller."""
    host = request.client.host if request.client else ""
    with contextlib.suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return host


def declared_length(request: Request) -> int:
    length = request.headers.get("content-length", "")
    if not (length.isascii() and length.isdigit() and len(length) < 20):
        raise Refusal(411, "The request must state its Content-Length.")
    return int(length)


async def read_body(request: Request, most: int) -> bytes:
    too_large = f"This request may have {size(most)}."
    if declared_length(request) > most:
        raise Refusal(413, too_large)
    body = bytearray()
    async for piece in body_pieces(request):
        body += piece
        if len(body) > most:
            raise Refusal(413, too_large)
    return bytes(body)


async def body_pieces(request: Request) -> AsyncIterator[bytes]:
    more = True
    while more:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                event = await request.receive()
        except TimeoutError:
            event = {}
        if event.get("type") != "http.request":
            raise Refusal(408, "The request's body did not arrive.")
        more = event.get("more_body", False)
        yield event.get("body", b"")


async def read_message(request: Request, kind: type[_Message], most: int) -> _Message:
    body = await read_body(request, most)
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise Refusal(400, printable(f"{where}: {first['msg']}.")[:300]) from None

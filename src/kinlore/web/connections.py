"""Bound a server's connections, so that silent ones neither use up its files nor shut hosts out."""

import asyncio
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

HEAD_SECONDS = 20.0  # For the whole of a request's head.


class Connections:
    """Makes each connection's protocol. At the limit, a new connection replaces a stale one."""

    def __init__(self, most: int) -> None:
        self._most = most
        # The first has waited longest for a request, or has been silent longest within one.
        self._idle: OrderedDict[_Connection, None] = OrderedDict()
        self._busy: OrderedDict[_Connection, None] = OrderedDict()

    def __call__(self, **arguments: Any) -> asyncio.Protocol:
        return _Connection(self, **arguments)

    def make_room(self) -> None:
        if len(self._idle) + len(self._busy) >= self._most:
            # Stalled requests must leave newcomers the time to send theirs.
            stalest = next(iter(self._idle if len(self._idle) > self._most // 4 else self._busy))
            self.forget(stalest)
            stalest.transport.abort()

    def note(self, connection: "_Connection", *, busy: bool) -> None:
        self.forget(connection)
        (self._busy if busy else self._idle)[connection] = None

    def forget(self, connection: "_Connection") -> None:
        self._idle.pop(connection, None)
        self._busy.pop(connection, None)


class _Connection(H11Protocol):
    def __init__(self, pool: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._pool = pool
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._pool.make_room()
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        self._pool.forget(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._note_request()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._note_request()

    def on_response_complete(self) -> None:
        self._await_request()
        super().on_response_complete()
        self._note_request()  # The next may have come already.

    def _await_request(self) -> None:
        self._cancel_timer()
        # An answer that is still on its way is sent in full before the connection closes.
        self._timer = self.loop.call_later(HEAD_SECONDS, self.transport.close)
        self._pool.note(self, busy=self.transport.get_write_buffer_size() > 0)

    def _note_request(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            self._cancel_timer()
            self._pool.note(self, busy=True)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

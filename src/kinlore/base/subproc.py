"""A unit's handle on an extra process, and the messages that pass between the two."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple

from kinlore.base.errors import InputError, WorkError
from kinlore.base.platform import child
from kinlore.base.platform.system import describe_exit
from kinlore.base.tensors import Array, pack, unpack

_MARK = b"\0kinlore\n"  # Whatever Python printed before the helper took its pipes is skipped.


class Message(NamedTuple):
    arrays: dict[str, Array]
    header: dict[str, Any]


class SubprocDied(WorkError):
    def __init__(self, status: int) -> None:
        super().__init__(f"A helper process of the unit {describe_exit(status)}.", "killed")
        self.status = status


def write_message(pipe: IO[bytes], arrays: Mapping[str, Array], header: Mapping[str, Any]) -> None:
    data = pack(arrays, header)
    pipe.write(_MARK + len(data).to_bytes(8, "little") + data)
    pipe.flush()


def read_messages(pipe: IO[bytes]) -> Iterator[Message]:
    for line in pipe:
        if line.endswith(_MARK):
            try:
                yield Message(*unpack(pipe.read(int.from_bytes(pipe.read(8), "little"))))
            except ValueError:  # The writer died half-way.
                return


class Subproc:
    """Each request gets one reply, in order."""

    def __init__(self) -> None:
        self._child = child.start("kinlore.units.runners.subproc_main", stderr=None)
        self._replies: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.pending = 0
        self.heard_at = time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._child.process.poll() is None

    def send(self, call: str, arrays: Mapping[str, Array] | None = None, **details: Any) -> None:
        assert self._child.process.stdin
        self.heard_at = self.heard_at if self.pending else time.monotonic()
        self.pending += 1
        with contextlib.suppress(OSError):  # `poll` will report that it has died.
            write_message(self._child.process.stdin, arrays or {}, details | {"call": call})

    def receive(self, pulse: Callable[[], None]) -> Message:
        """Wait for a reply. The unit shows life only as the helper does, so a hang is noticed."""
        while (reply := self.poll(None)) is None:
            pulse()
        pulse()
        return reply

    def poll(self, seconds: float | None = 0) -> Message | None:
        """Return a reply, or None if nothing but a sign of life came within `seconds`."""
        try:
            message = self._replies.get(timeout=seconds)
        except queue.Empty:
            return None
        if message is None:
            self._replies.put(None)
            raise SubprocDied(self.close())
        if "alive" in message.header:
            return None
        self.pending -= 1
        if error := message.header.get("error"):
            cause = message.header["cause"]
            raise InputError(error) if cause == "bad_input" else WorkError(error, cause)
        return message

    def close(self) -> int:
        status = self._child.kill()
        with contextlib.suppress(OSError):
            self._child.process.stdin.close()  # type: ignore[union-attr]
        return status

    def _listen(self) -> None:
        assert self._child.process.stdout
        with self._child.process.stdout as pipe:
            for message in read_messages(pipe):
                self.heard_at = time.monotonic()
                self._replies.put(message)
        self._replies.put(None)

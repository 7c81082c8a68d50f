"""A slot's process and pipes, and spare ones whose imports overlap the caller's own.

This module imports little, since `train` starts its first process before it loads the rest.
"""

import contextlib
import json
import queue
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from kinlore.base.platform import child


class SlotProcess:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.start_log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        # To look for plugins, pydantic would search every installed package.
        variables = {"PYDANTIC_DISABLE_PLUGINS": "__all__", **variables}
        self.child = child.start("kinlore.worker.slot_main", self.start_log, **variables)
        self.replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self.news = threading.Event()  # Set at each reply, of which None is the last.
        self.is_used = False
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, request: dict[str, Any]) -> None:
        self.is_used = True
        if pipe := self.child.process.stdin:
            with contextlib.suppress(OSError):  # Its last reply will say that it has died.
                pipe.write(json.dumps(request).encode() + b"\n")
                pipe.flush()

    def close(self) -> int:
        """End it, and return its exit status."""
        status = self.child.kill()
        for file in filter(None, (self.child.process.stdin, self.start_log)):
            with contextlib.suppress(OSError):
                file.close()
        return status

    def _listen(self) -> None:
        assert self.child.process.stdout
        with self.child.process.stdout as pipe:
            for line in pipe:
                with contextlib.suppress(ValueError):  # Printed before the slot took its pipes.
                    self.replies.put(json.loads(line))
                    self.news.set()
        self.replies.put(None)
        self.news.set()


_spares: ContextVar[list[SlotProcess] | None] = ContextVar("spares", default=None)


@contextlib.contextmanager
def spare_processes() -> Iterator[None]:
    """Start one spare. Those that no slot has taken end with the block."""
    token = _spares.set([])
    try:
        keep_spares(1)
        yield
    finally:
        keep_spares(0)
        _spares.reset(token)


def keep_spares(count: int) -> None:
    """Inside `spare_processes`, have this many."""
    if (spares := _spares.get()) is not None:
        while len(spares) > count:
            spares.pop().close()
        while len(spares) < count:
            spares.append(SlotProcess({}))


def add_spare(process: SlotProcess) -> None:
    if (spares := _spares.get()) is None:
        process.close()
    else:
        spares.insert(0, process)


def take_process(variables: Mapping[str, str], *, unused: bool) -> SlotProcess:
    spares = [] if variables else _spares.get() or []
    for process in spares:
        if process.replies.empty() and not (unused and process.is_used):
            spares.remove(process)
            return process
    return SlotProcess(variables)

"""The worker's handle on one slot process, which stays warm from job to job."""

import contextlib
import json
import os
import queue
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from kinlore.base.platform import child, system
from kinlore.units.protocol import MAX_LOG_CHARACTERS, Failure
from kinlore.worker.diagnosis import diagnose_exit, diagnose_stall

# Time for the slot to write where it is stuck, and for a cold start on a slow disk.
_STALL_MARGIN_SECONDS = 1.0
_START_SECONDS = 120.0


@dataclass(frozen=True, slots=True)
class Done:
    value: Any


class Slot:
    def __init__(self, news: threading.Event, variables: Mapping[str, str]) -> None:
        """`news` is set whenever `poll` has something to do."""
        self.env_steps = 0
        self.exit_status: int | None = None  # If the process ended during the job.
        self._news, self._variables = news, variables
        self._killed: system.Child | None = None
        self._child: system.Child | None = None
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._log = Path()
        self._loaded: dict[str, str] = {}  # Which version of each file its process has.
        self._start_log: IO[bytes] | None = None
        self._stall_seconds = self._patience = self._polled_at = 0.0

    def start(self, job: dict[str, Any], log: Path, stall_seconds: float) -> None:
        self._patience = stall_seconds + _STALL_MARGIN_SECONDS
        loads = job.get("loads", {})
        is_stale = any(self._loaded.get(name, wanted) != wanted for name, wanted in loads.items())
        has_died = self._child in (None, self._killed) or not self._replies.empty()
        if is_stale or has_died:
            self._spawn()
            self._patience += _START_SECONDS
        self._loaded |= loads
        self._log, self._stall_seconds, self.env_steps = log, stall_seconds, 0
        self.exit_status = None
        self._polled_at = time.monotonic()
        self._send(job | {"log": str(log), "stall_seconds": stall_seconds})

    def poll(self) -> Done | Failure | None:
        """Return how the job ended, or None while it runs."""
        # A long gap means that this process was suspended, which is not the slot's fault.
        now = time.monotonic()
        self._patience -= min(now - self._polled_at, 1.0)
        self._polled_at = now
        while not self._replies.empty():
            reply = self._replies.get()
            if reply is None:
                log = self.read_log()
                return diagnose_exit(self.close(), log)
            if "done" in reply:
                return Done(reply["done"])
            if "failed" in reply:
                failure = Failure(**reply["failed"])
                if failure.cause in ("env_differs", "env_error"):  # Its code may be mended next.
                    self._loaded = dict.fromkeys(self._loaded, "")
                return failure
            self.env_steps = reply["progress"]
            self._patience = self._stall_seconds + _STALL_MARGIN_SECONDS
        if self._patience > 0:
            return None
        log = self.read_log()
        self.close()
        return diagnose_stall(self._stall_seconds, log)

    @property
    def pid(self) -> int | None:
        running = self._child
        return running.process.pid if running else None

    def kill(self) -> None:
        """Kill the process from another thread. `poll` will report it."""
        if running := self._child:
            self._killed = running
            system.kill_family(running.process.pid)

    def request_stop(self) -> None:
        self._send({"stop": True})

    def request_retirement(self) -> None:
        """Have an idle slot close the environments that it kept warm."""
        self._send({"retire": True})

    def close(self) -> int:
        """End the process, and return its exit status."""
        ended, self._child = self._child, None
        if ended is None:
            return 0
        status = self.exit_status = ended.kill()
        for file in filter(None, (ended.process.stdin, self._start_log)):
            with contextlib.suppress(OSError):
                file.close()
        self._start_log = None
        return status

    def _spawn(self) -> None:
        self.close()
        self._loaded = {}
        self._start_log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._child = child.start("kinlore.worker.slot_main", self._start_log, **self._variables)
        self._replies = queue.SimpleQueue()
        arguments = (self._child.process.stdout, self._replies)
        threading.Thread(target=self._listen, args=arguments, daemon=True).start()

    def _listen(self, pipe: IO[bytes], replies: "queue.SimpleQueue[dict[str, Any] | None]") -> None:
        with pipe:
            for line in pipe:
                with contextlib.suppress(ValueError):  # Printed before the slot took its pipes.
                    replies.put(json.loads(line))
                    self._news.set()
        replies.put(None)
        self._news.set()

    def _send(self, request: dict[str, Any]) -> None:
        if self._child and self._child.process.stdin:
            with contextlib.suppress(OSError):  # `poll` will report that it has died.
                self._child.process.stdin.write(json.dumps(request).encode() + b"\n")
                self._child.process.stdin.flush()

    def read_log(self) -> str:
        if self._log.is_file():
            with self._log.open("rb") as file:
                return _tail(file)
        return _tail(self._start_log) if self._start_log else ""


def _tail(file: IO[bytes], most_bytes: int = MAX_LOG_CHARACTERS) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
    return file.read().decode(errors="replace")

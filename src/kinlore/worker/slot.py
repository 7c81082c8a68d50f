"""The worker's handle on one slot process, which stays warm from job to job."""

import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from kinlore.base.platform import system
from kinlore.units.protocol import MAX_LOG_CHARACTERS, Failure
from kinlore.worker.diagnosis import diagnose_exit, diagnose_stall
from kinlore.worker.slot_process import SlotProcess, add_spare, take_process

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
        self._killed: SlotProcess | None = None
        self._process: SlotProcess | None = None
        self._log = Path()
        self._loaded: dict[str, str] = {}  # Which version of each file its process has.
        self._stall_seconds = self._patience = self._polled_at = 0.0

    def start(self, job: dict[str, Any], log: Path, stall_seconds: float) -> None:
        self._patience = stall_seconds + _STALL_MARGIN_SECONDS
        loads = job.get("loads", {})
        is_stale = any(self._loaded.get(name, wanted) != wanted for name, wanted in loads.items())
        process = self._process
        if is_stale or process is None or process is self._killed or not process.replies.empty():
            self.close()
            # A probe notes what the environment imports and opens, so none of that may be done yet.
            self._process = take_process(self._variables, unused=is_stale or "unit" not in job)
            self._process.news, self._loaded = self._news, {}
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
        while self._process and not self._process.replies.empty():
            reply = self._process.replies.get()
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
        running = self._process
        return running.child.process.pid if running else None

    def kill(self) -> None:
        """Kill the process from another thread. `poll` will report it."""
        if running := self._process:
            self._killed = running
            system.kill_family(running.child.process.pid)

    def request_stop(self) -> None:
        self._send({"stop": True})

    def request_retirement(self) -> None:
        """Have an idle slot close the environments that it kept warm."""
        self._send({"retire": True})

    def close(self) -> int:
        """End the process, and return its exit status."""
        ended, self._process = self._process, None
        if ended is None:
            return 0
        self.exit_status = ended.close()
        return self.exit_status

    def release(self) -> None:
        """Let another slot take this idle one's process, with what it has imported."""
        released, self._process = self._process, None
        if released:
            add_spare(released)

    def _send(self, request: dict[str, Any]) -> None:
        if self._process:
            self._process.send(request)

    def read_log(self) -> str:
        if self._log.is_file():
            with self._log.open("rb") as file:
                return _tail(file)
        return _tail(self._process.start_log) if self._process else ""


def _tail(file: IO[bytes], most_bytes: int = MAX_LOG_CHARACTERS) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
    return file.read().decode(errors="replace")

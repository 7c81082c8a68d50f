"""The program of a slot: take jobs from the worker, one at a time, until the pipe closes."""

import errno
import faulthandler
import json
import os
import queue
import sys
import threading
import traceback
from pathlib import Path
from typing import IO, Any

from kinlore.base import system
from kinlore.base.errors import InputError, WorkError
from kinlore.units.control import Control, Stopped
from kinlore.units.protocol import INTERRUPTED, Failure

Message = dict[str, Any]


class _SlotProgram:
    def __init__(self) -> None:
        # The pipes move aside, so that a user's print() or input() cannot corrupt them.
        self._requests: IO[bytes] = os.fdopen(os.dup(0), "rb")
        self._replies: IO[bytes] = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._jobs: queue.SimpleQueue[tuple[Message, Control]] = queue.SimpleQueue()
        self._stall_seconds = 0.0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            job, control = self._jobs.get()
            if "retire" in job:
                from kinlore.envs.adapter import close_spare_copies

                close_spare_copies()
                self._send({"done": None})
                continue
            _print_to(Path(job["log"]))
            self._stall_seconds = job["stall_seconds"]
            reply = _attempt(job, control)
            faulthandler.cancel_dump_traceback_later()
            _print_to(Path(os.devnull))  # Windows cannot move a folder with an open file in it.
            self._send(reply)

    def _listen(self) -> None:
        control = Control()
        for line in self._requests:
            request = json.loads(line)
            if "stop" in request:
                control.request_stop()
            else:
                control = Control(self._report)
                self._jobs.put((request, control))
        system.exit_with_descendants()

    def _report(self, env_steps: int) -> None:
        # If no further sign of life comes, the log will show where the unit is stuck.
        faulthandler.dump_traceback_later(self._stall_seconds, file=sys.__stderr__ or 2)
        self._send({"progress": env_steps})

    def _send(self, reply: Message) -> None:
        self._replies.write(json.dumps(reply).encode() + b"\n")
        self._replies.flush()


def _print_to(path: Path) -> None:
    with path.open("wb") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _attempt(job: Message, control: Control) -> Message:
    try:
        return {"done": _run(job, control)}
    except Stopped:
        failure = INTERRUPTED
    except InputError as error:
        failure = Failure(blame="unit", cause="bad_input", message=str(error))
    except WorkError as error:
        failure = Failure(blame="unit", cause=error.cause, message=str(error))
    except MemoryError as error:
        failure = Failure(blame="host", cause="out_of_memory", message=f"Out of memory. {error}")
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            failure = Failure(blame="host", cause="disk_full", message="The disk is full.")
        else:
            failure = Failure(blame="unit", cause="unknown", message=traceback.format_exc())
    return {"failed": failure.plain()}


def _run(job: Message, control: Control) -> Any:
    from kinlore.config.environment import Source
    from kinlore.config.settings import Settings
    from kinlore.units.probe import probe
    from kinlore.units.run import run_unit

    control.pulse()
    if "unit" in job:
        run_unit(Path(job["unit"]), control)
        return None
    return probe(Settings(**job["settings"]), Source(**job["source"]), control).plain()


if __name__ == "__main__":
    system.die_with_parent()
    faulthandler.enable()
    _SlotProgram().serve()

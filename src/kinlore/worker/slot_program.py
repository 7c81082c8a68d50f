"""The program of a slot: take jobs from the worker, one at a time, until the pipe closes."""

import base64
import contextlib
import faulthandler
import gc
import json
import os
import queue
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from kinlore.base.errors import InputError, WorkError
from kinlore.base.platform import child, system
from kinlore.base.subproc import SubprocDied
from kinlore.units.control import Control, Stopped
from kinlore.units.protocol import INTERRUPTED, Failure
from kinlore.worker.diagnosis import diagnose_error, diagnose_exit

Message = dict[str, Any]


class SlotProgram:
    def __init__(self) -> None:
        self._requests, self._replies = child.take_pipes()
        self._jobs: queue.SimpleQueue[tuple[Message, Control]] = queue.SimpleQueue()
        self._stall_seconds, self._modules = 0.0, 0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        with contextlib.suppress(Exception):  # The first job will meet it again, and report it.
            import kinlore.units.runners.probe
            import kinlore.units.runners.run  # noqa: F401 (loaded while no job waits)
        gc.freeze()
        gc.enable()
        while True:
            job, control = self._jobs.get()
            if "retire" in job:
                from kinlore.envs.backends.gymnasium_batch import close_spare_copies
                from kinlore.units.runners.subproc_pool import retire_subprocs

                retire_subprocs()
                close_spare_copies()
                self._send({"done": None})
                continue
            Path(job["log"]).write_bytes(b"")
            child.print_to(job["log"])
            self._stall_seconds = job["stall_seconds"]
            reply = _attempt(job, control)
            faulthandler.cancel_dump_traceback_later()
            child.print_to(os.devnull)  # Windows cannot move a folder with an open file in it.
            self._send(reply)
            self._collect_garbage()

    def _collect_garbage(self) -> None:
        """Between jobs, and without going over the objects of imported modules again."""
        gc.collect()
        if len(sys.modules) > self._modules:
            self._modules = len(sys.modules)
            gc.freeze()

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


def _attempt(job: Message, control: Control) -> Message:
    try:
        return {"done": _run(job, control)}
    except Stopped:
        failure = INTERRUPTED
    except InputError as error:
        failure = Failure(blame="unit", cause="bad_input", message=str(error))
    except SubprocDied as death:
        failure = diagnose_exit(
            death.status, Path(job["log"]).read_text(errors="replace"), "A helper"
        )
    except WorkError as error:
        failure = Failure.of(error.cause, str(error))
    except Exception:
        failure = diagnose_error(traceback.format_exc())
    return {"failed": failure.plain()}


def _run(job: Message, control: Control) -> Any:
    from kinlore.units.runners.probe import answer
    from kinlore.units.runners.run import run_unit

    control.pulse()
    if "unit" not in job:
        return answer(job, control)
    model = base64.b64decode(job.get("model", "")) or None
    run_unit(Path(job["unit"]), control, job["cores"], model, checks_copy="loads" in job)
    return None

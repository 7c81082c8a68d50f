"""The program of a helper: answer a unit's requests, one at a time, until the pipe closes."""

import faulthandler
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from kinlore.base.errors import InputError, WorkError
from kinlore.base.platform import child, system
from kinlore.base.subproc import Message, read_messages, write_message
from kinlore.units.control import Control

_DONE = Message({}, {})


class _SubprocProgram:
    def __init__(self) -> None:
        self._incoming, self._outgoing = child.take_pipes()
        self._requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._control = Control(self._report)
        self._opened = ExitStack()
        self._answer: Callable[[Message], Message] = lambda request: _DONE
        self._stall_seconds = 0.0

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            request = self._requests.get()
            try:
                reply = self._handle(request)
            except (InputError, WorkError) as error:
                cause = error.cause if isinstance(error, WorkError) else "bad_input"
                reply = Message({}, {"error": str(error), "cause": cause})
            except Exception:
                reply = Message({}, {"error": traceback.format_exc(), "cause": "unknown"})
            write_message(self._outgoing, *reply)

    def _handle(self, request: Message) -> Message:
        match request.header["call"]:
            case "begin":
                self._begin(Path(request.header["unit"]), request.header["role"])
            case "end":
                self._opened.close()
                faulthandler.cancel_dump_traceback_later()
                child.print_to(os.devnull)  # Windows cannot move a folder with an open file in it.
            case "retire":
                from kinlore.envs.backends.gymnasium_batch import close_spare_copies

                close_spare_copies()
            case _:
                return self._answer(request)
        return _DONE

    def _begin(self, path: Path, role: str) -> None:
        self._stall_seconds = 0.0
        with self._control.loading():
            from kinlore.envs.imports import in_its_folder
            from kinlore.units.folder import UnitFolder
            from kinlore.units.runners.job import Job

            if role == "a3c":
                from kinlore.units.runners.a3c import assist
            else:
                from kinlore.units.runners.subproc_env import assist
        folder = UnitFolder(path)
        child.print_to(folder.log)
        job = Job(folder, folder.read_conf(), self._control)
        self._stall_seconds = job.conf.settings.stall_seconds
        self._opened.enter_context(in_its_folder(job.conf.source))
        self._answer = assist(job, self._opened)

    def _listen(self) -> None:
        for request in read_messages(self._incoming):
            self._requests.put(request)
        system.exit_with_descendants()

    def _report(self, env_steps: int) -> None:
        if self._stall_seconds:  # If no further sign of life comes, the log will show why.
            faulthandler.dump_traceback_later(self._stall_seconds, file=sys.__stderr__ or 2)
        write_message(self._outgoing, {}, {"alive": True})


if __name__ == "__main__":
    system.die_with_parent()
    faulthandler.enable()
    _SubprocProgram().serve()

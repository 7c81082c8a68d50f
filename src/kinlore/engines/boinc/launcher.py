"""The program that the client starts. It answers the client, and runs the unpacked worker.

It is frozen by itself, so it imports none of kinlore's large libraries.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
import zipfile
import zlib
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from kinlore.base.redact import redactor_for
from kinlore.engines.boinc import client, task_file
from kinlore.engines.boinc.unpacking import unpacked

_POLL_SECONDS, _EXIT_SECONDS, _LAST_WORD_SECONDS = 0.05, 10.0, 2.0
_RETRY_SECONDS = 15
_LOG, _LOG_BYTES = Path("worker.txt"), 8000


class _Exit(Exception):
    pass


class _Launcher:
    def __init__(self) -> None:
        self._client = client.Client()
        self._output = client.resolve(task_file.OUTPUT_NAME)
        self._news = {"cpu": 0.0, "checkpoint": 0.0, "fraction": 0.0}
        self._polled_at = 0.0

    def run(self) -> None:
        """Every failure goes into the output: a failed task would hold the client off for hours."""
        with contextlib.suppress(_Exit):
            if not self._output.is_file():
                self._work()
            self._news["fraction"] = 1.0
            self._tell(replacing=True)
            client.finish()

    def _work(self) -> None:
        archive = client.resolve(task_file.ARCHIVE_NAME)
        try:
            status = self._supervise(unpacked(archive, self._pulse))
            log = _LOG.read_bytes()[-_LOG_BYTES:].decode(errors="replace")
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            with contextlib.suppress(OSError):  # On Windows, another task may have it open.
                archive.unlink()  # So that the client fetches it again.
            status, log = None, f"The file {archive.name} is damaged: {error}"
        except OSError as error:
            status, log = None, f"{type(error).__name__}: {error}"
        if not self._output.is_file():
            log = redactor_for({archive.parent: "<project>", Path.cwd(): "<slot>"})(log)
            client.log(log)
            self._output.write_bytes(task_file.seal({"crash": {"exit_status": status, "log": log}}))

    def _pulse(self) -> None:
        if time.monotonic() - self._polled_at < _POLL_SECONDS:
            return
        while True:
            self._client.poll()
            self._polled_at = time.monotonic()
            if self._client.wants_exit:
                raise _Exit
            if not self._client.suspended:
                return
            time.sleep(_POLL_SECONDS)

    def _supervise(self, folder: Path) -> int:
        gpu = self._client.fact("gpu_device_num") or "0"
        files = client.resolve(task_file.INPUT_NAME), self._output
        command: list[Path | str] = [folder / task_file.PROGRAM, "task", *files, gpu]
        with _LOG.open("wb") as log:
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=_variables()
            )
        assert worker.stdin and worker.stdout
        listener = threading.Thread(target=self._listen, args=(worker.stdout,), daemon=True)
        listener.start()
        suspended = False
        while worker.poll() is None and not self._client.wants_exit:
            time.sleep(_POLL_SECONDS)
            self._client.poll()
            self._tell()
            if suspended != (suspended := self._client.suspended):
                with contextlib.suppress(OSError):
                    os.write(worker.stdin.fileno(), b"suspend\n" if suspended else b"resume\n")
        worker.stdin.close()  # It saves a checkpoint, and ends.
        try:
            worker.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            worker.kill()
        listener.join(_LAST_WORD_SECONDS)
        if self._client.wants_exit:
            self._tell(replacing=True)
            raise _Exit
        return worker.wait()

    def _listen(self, pipe: IO[bytes]) -> None:
        for line in pipe:
            with contextlib.suppress(ValueError, TypeError):
                self._news = self._news | json.loads(line)

    def _tell(self, *, replacing: bool = False) -> None:
        news = self._news
        cpu = news["cpu"] + time.process_time()
        self._client.tell(cpu, news["checkpoint"], news["fraction"], replacing=replacing)


def _variables() -> dict[str, str]:
    """The worker is a frozen program of its own, and must not load this one's libraries."""
    variables = os.environ | {"PYINSTALLER_RESET_ENVIRONMENT": "1"}
    variables |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    if getattr(sys, "frozen", False):
        variables.pop("LD_LIBRARY_PATH", None)
    return variables


def main() -> None:
    lock = FileLock("boinc_lockfile")
    try:
        lock.acquire(timeout=_LAST_WORD_SECONDS)
    except Timeout:  # The copy that a killed client left has not ended yet.
        client.come_back_later(_RETRY_SECONDS, "An earlier copy of this task is still ending.")
        return
    try:
        _Launcher().run()
    except Exception as error:
        client.log(f"{type(error).__name__}: {getattr(error, 'strerror', None) or error}")
        sys.exit(1)


if __name__ == "__main__":
    main()

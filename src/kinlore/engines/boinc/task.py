"""Run one BOINC task: an ordinary worker, whose coordinator is the task's two files."""

import contextlib
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from kinlore.base.files import content_hash, write_atomically
from kinlore.base.platform import child
from kinlore.base.redact import redactor_for
from kinlore.config.record import Record
from kinlore.engines.boinc import task_file
from kinlore.units.kinds.base import Manifest
from kinlore.units.protocol import Amount, Evidence, Failure, Gpu, Idle, Lease, Profile
from kinlore.worker.gpus import confine_to
from kinlore.worker.limits import Limits
from kinlore.worker.supervisor import Worker
from kinlore.worker.workdirs import SlotFolders


class Order(Record):
    """The header of a task's input."""

    lease: Lease
    memory: Amount  # The most that it may use.
    disk: Amount
    gpu: Gpu | None = None


class _TaskFiles:
    def __init__(self, lease: Lease, inputs: list[bytes], output: Path) -> None:
        self._lease: Lease | None = lease
        self._inputs = {content_hash(data): data for data in inputs}
        self._output, self._outputs = output, list[bytes]()

    def register(self, profile: Profile) -> None:
        """The client has told the server of this host."""

    def claim(self, slot: int) -> Lease | Idle:
        lease, self._lease = self._lease, None
        return lease if lease and not self._output.exists() else Idle()

    def progress(self, attempt: int, env_steps: int) -> bool:
        return True

    def submit(self, attempt: int, manifest: Manifest, evidence: Evidence) -> None:
        self._write({"manifest": manifest.plain(), "evidence": evidence.plain()}, self._outputs)

    def fail(self, attempt: int, failure: Failure, evidence: Evidence) -> None:
        if failure.blame != "none":  # The client will start an interrupted task again.
            self._write({"failure": failure.plain(), "evidence": evidence.plain()}, [])

    def get_blob(self, attempt: int, blob: str) -> bytes:
        return self._inputs[blob]

    def put_blob(self, attempt: int, data: bytes) -> None:
        self._outputs.append(data)

    def _write(self, header: dict[str, Any], files: list[bytes]) -> None:
        write_atomically(self._output, task_file.seal(header, files))


class _Gauge:
    """Tells the launcher the CPU time, that of the last checkpoint, and the fraction done."""

    def __init__(self, worker: Worker, unit: Path, pipe: IO[bytes]) -> None:
        self._unit, self._pipe = unit, pipe
        self._assignment = next(iter(worker.assignments.values()), None)
        self._saved_at = self._last_saved()
        self._fraction_file = Path("fraction.txt")
        self._news = {"fraction": 0.0}
        with contextlib.suppress(OSError, ValueError):
            self._news["fraction"] = float(self._fraction_file.read_text())

    def report(self) -> None:
        assignment, news = self._assignment, self._news
        if assignment is None or assignment.gauge is None:
            return
        news["cpu"] = assignment.gauge.cpu_seconds + time.process_time()
        if steps := assignment.slot.env_steps:
            news["fraction"] = min(steps / assignment.lease.conf.steps, 1.0)
        if (saved_at := self._last_saved()) > self._saved_at:
            self._saved_at, news["checkpoint"] = saved_at, news["cpu"]
            self._fraction_file.write_text(str(news["fraction"]))
        with contextlib.suppress(OSError):  # The launcher is gone, and its closed pipe will say so.
            os.write(self._pipe.fileno(), json.dumps(news).encode() + b"\n")

    def _last_saved(self) -> float:
        with contextlib.suppress(OSError):
            saved = self._unit.glob("checkpoints/*.safetensors")
            return max((file.stat().st_mtime for file in saved), default=0.0)
        return 0.0


def run_task(input_file: Path, output: Path, gpu_index: int) -> None:
    """It works until its input pipe closes, and pauses as the lines from that say."""
    commands, news = child.take_pipes()
    header, inputs = task_file.unseal(input_file.read_bytes())
    order, here = Order(**header), Path.cwd()
    gpus = (order.gpu.model_copy(update={"index": confine_to(gpu_index)}),) if order.gpu else ()
    profile = Profile(name="boinc", slots=1, memory=order.memory, disk=order.disk, gpus=gpus)
    redact = redactor_for({here: "<slot>", output.parent: "<project>", Path(sys.prefix): "<app>"})
    workdir = SlotFolders(here / "work", 1, input_file.name, lambda conf: conf, redact)
    files = _TaskFiles(order.lease, inputs, output)
    worker = Worker(files, profile, workdir, Limits(1, order.memory, order.disk))
    going, stopping = threading.Event(), threading.Event()
    going.set()

    def set_paused(paused: bool) -> None:
        (going.clear if paused else going.set)()
        worker.set_paused(paused)

    worker.work()
    threading.Thread(target=_obey, args=(commands, set_paused, stopping), daemon=True).start()
    unit = workdir.unit_folder(0, order.lease).path
    gauge = _Gauge(worker, unit, news)
    try:
        with contextlib.suppress(OSError):
            shutil.copy(unit / "conf.yaml", here)  # Where a curious volunteer looks first.
        while worker.busy and going.wait() and not stopping.is_set():
            worker.work()
            gauge.report()
    finally:
        worker.stop()
        gauge.report()


def _obey(
    commands: IO[bytes], set_paused: Callable[[bool], None], stopping: threading.Event
) -> None:
    for line in commands:
        set_paused(line.strip() == b"suspend")
    stopping.set()
    set_paused(False)

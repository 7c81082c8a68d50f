"""The real coordinator on a simulated clock. Each host is a process that starts cold.

Units really run, one at a time, and take their CPU seconds on the clock, as do the coordinator's
calls. A host's claim with its inputs is one exchange, and its result with its files another.
"""

import heapq
import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kinlore.api.training import apply
from kinlore.base.sizes import GB
from kinlore.config.request import read_request
from kinlore.coordinator.dispatch import deadlines
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines.local import REPORT_SECONDS
from kinlore.units.folder import UnitFolder
from kinlore.units.protocol import INTERRUPTED, Idle, Lease, Profile
from kinlore.worker.host_info import package_versions
from kinlore.worker.supervisor import POLL_SECONDS

EXCHANGE_SECONDS, TRUSTED_SLOTS = 0.2, 2
LENT = {"memory": 16 * GB, "disk": GB, "packages": package_versions()}
ALLOWED = ("gymnasium", "sample_envs")
Process = Iterator[float]  # It yields the seconds until it next acts.


class Clock:
    def __init__(self) -> None:
        self.now, self._order = 0.0, itertools.count()
        self._queue: list[tuple[float, int, Process]] = []

    def start(self, process: Process, after: float = 0) -> None:
        heapq.heappush(self._queue, (self.now + after, next(self._order), process))

    def run(self, until: Callable[[], bool]) -> None:
        while not until():
            self.now, _, process = heapq.heappop(self._queue)
            self.start(process, next(process))


class Slot:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack, self._process, self._used = UnitFolder(folder), stack, None, 0.0

    def run(self) -> Iterator[tuple[float, int | None]]:
        """Yield the seconds of each stretch of the unit, and its steps, or None at its end."""
        if self._process is None:
            command = [sys.executable, str(Path(__file__).with_name("simulated_slot.py"))]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            started = subprocess.Popen(command, **pipes, bufsize=1, env=one_thread)
            self._process = self._stack.enter_context(started)
        word, steps = self.folder.path, 0
        while steps is not None:
            print(word, file=self._process.stdin)
            used, steps = json.loads(self._process.stdout.readline())
            seconds, self._used, word = used - self._used, used, "go"
            yield seconds, steps

    def stop(self) -> None:
        print("stop", file=self._process.stdin)


class Fleet:
    def __init__(
        self, path: Path, env: str, settings: dict[str, Any], speeds: Sequence[float],
        stack: ExitStack, exchange: float = EXCHANGE_SECONDS,
    ) -> None:  # fmt: skip
        self.clock, self.seconds, self._stack = Clock(), Counter[str](), stack
        self.workspace = Workspace(path, create=True, clock=lambda: self.clock.now)
        stack.callback(self.workspace.close)
        (submission,) = apply(read_request(env, settings, None), None)
        with self.workspace.database.writing() as connection:
            self.id, _ = submit_study(self.workspace, connection, submission, served=True)
            tokens = [accounts.invite(connection, f"owner-{n}", 0) for n in range(len(speeds))]
            owners = [accounts.authenticate(connection, token) for token in tokens]
        server = WorkspaceCoordinator(self.workspace, Caller("server", learning_slots=0))
        server.register(Profile(name="server", slots=TRUSTED_SLOTS, **LENT))
        for slot in range(TRUSTED_SLOTS):
            self.clock.start(self._work(server, slot, self.slot(f"server-{slot}"), 1, 0))
        for number, (owner, speed) in enumerate(zip(owners, speeds, strict=True)):
            host = WorkspaceCoordinator(self.workspace, Caller(f"host-{number}", owner))
            host.register(Profile(name="host", slots=1, allowed_modules=ALLOWED, **LENT))
            work = self._work(host, 0, self.slot(f"host-{number}"), speed, exchange)
            self.clock.start(work, exchange * number / len(speeds))
        self.clock.start(self._ticks())

    def slot(self, name: str) -> Slot:
        return Slot(self.workspace.path / "slots" / name, self._stack)

    def read(self, reader: Callable[[Study], Any]) -> Any:
        with self.workspace.database.reading() as connection:
            return reader(Study.by_id(self.workspace, connection, self.id))

    def _ticks(self) -> Process:
        while True:
            deadlines.tick(self.workspace)
            yield REPORT_SECONDS

    def _work(
        self, host: WorkspaceCoordinator, number: int, slot: Slot, speed: float, exchange: float
    ) -> Process:
        while True:
            began = time.process_time()
            lease = host.claim(number)
            if isinstance(lease, Idle):
                self.seconds["idle"] += lease.wait_seconds + exchange if exchange else 0
                yield lease.wait_seconds + exchange if exchange else POLL_SECONDS
                continue
            slot.folder.fill(lease.conf, lambda blob, at=lease.attempt: host.get_blob(at, blob))
            yield exchange + time.process_time() - began
            if (yield from self._compute(host, lease, slot, speed)):
                yield exchange
                began, folder = time.process_time(), slot.folder
                manifest = folder.read_manifest()
                for name in manifest.files:
                    host.put_blob(lease.attempt, folder.read_output(name, manifest))
                refusal = host.submit(lease.attempt, manifest)
                assert refusal is None or refusal.blame == "none", refusal
                yield time.process_time() - began

    def _compute(self, host: WorkspaceCoordinator, lease: Lease, slot: Slot, speed: float):
        reported_at = self.clock.now
        for seconds, steps in slot.run():
            self.seconds[lease.conf.task.kind] += seconds / speed
            yield seconds / speed
            if steps is not None and self.clock.now >= reported_at + lease.progress_seconds:
                reported_at = self.clock.now
                if not host.progress(lease.attempt, steps):
                    slot.stop()
                    host.fail(lease.attempt, INTERRUPTED)
                    return False
        return True

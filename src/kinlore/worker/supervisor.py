"""Keep a host's slots busy with a coordinator's units."""

import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kinlore.base.errors import WorkError
from kinlore.base.files import folder_name
from kinlore.base.system import shell_line
from kinlore.units.control import STOP_GRACE_SECONDS
from kinlore.units.folder import UnitFolder
from kinlore.units.protocol import INTERRUPTED, Coordinator, Failure, Lease, WorkerInfo
from kinlore.worker.slot import Done, Slot

POLL_SECONDS = 0.1
_PROGRESS_SECONDS = 1.0
_RETIREMENT_SECONDS = 2.0


@dataclass(slots=True)
class _Running:
    lease: Lease
    folder: UnitFolder
    reported_at: float


class Worker:
    """Units run in `home/STUDY/KIND-UNIT`. Failed ones stay, and so does the last of each kind.

    There is a core for each slot. A unit that uses several keeps that many slots idle.
    """

    def __init__(self, coordinator: Coordinator, info: WorkerInfo, home: Path, slots: int) -> None:
        self._coordinator, self._info, self._home = coordinator, info, home
        self._news = threading.Event()
        self._slots = [Slot(self._news) for _ in range(slots)]
        self._running: dict[int, _Running] = {}
        self._next: tuple[int, Lease] | None = None  # It waits for cores.
        coordinator.register(info)

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def work(self) -> None:
        """Wait a moment for news, hand in what has ended, and fill the idle slots."""
        if self.busy:
            self._news.wait(POLL_SECONDS)
            self._news.clear()
        for index, running in list(self._running.items()):
            slot = self._slots[index]
            if ending := slot.poll():
                self._hand_in(self._running.pop(index), ending)
            elif time.monotonic() - running.reported_at >= _PROGRESS_SECONDS:
                running.reported_at = time.monotonic()
                if not self._coordinator.progress(running.lease.attempt, slot.env_steps):
                    stop_slots([slot])
                    del self._running[index]
        while free := len(self._slots) - sum(self._cores(r.lease) for r in self._running.values()):
            if self._next is None:
                index = min(set(range(len(self._slots))) - set(self._running))
                if (lease := self._coordinator.claim(self._info, index)) is None:
                    return
                self._next = index, lease
            if self._cores(self._next[1]) > free:
                return
            (index, lease), self._next = self._next, None
            self._begin(index, lease)

    def stop(self) -> None:
        """Let running units save their work, then end every slot."""
        try:
            stop_slots([self._slots[index] for index in self._running])
            idle = [slot for slot in self._slots if slot.started]
            for slot in idle:
                slot.request_retirement()
            _await(idle, _RETIREMENT_SECONDS)
        finally:
            for slot in self._slots:
                slot.close()
        while self._running:
            self._coordinator.fail(self._running.popitem()[1].lease.attempt, INTERRUPTED)
        if self._next:
            self._coordinator.fail(self._next[1].attempt, INTERRUPTED)

    def _cores(self, lease: Lease) -> int:
        return min(lease.conf.cores, len(self._slots))

    def _begin(self, index: int, lease: Lease) -> None:
        conf = lease.conf
        folder = UnitFolder(self._home / folder_name(conf.study) / f"{conf.task.kind}-{lease.unit}")
        try:
            folder.fill(conf, lambda blob: self._coordinator.get_blob(lease.attempt, blob))
        except WorkError as error:
            self._coordinator.fail(lease.attempt, _failure(error))
            return
        job = {"unit": str(folder.path), "cores": self._cores(lease)}
        self._slots[index].start(job, folder.log, conf.settings.stall_seconds)
        self._running[index] = _Running(lease, folder, time.monotonic())

    def _hand_in(self, running: _Running, ending: Done | Failure) -> None:
        attempt, folder = running.lease.attempt, running.folder
        if isinstance(ending, Done):
            try:
                manifest = folder.read_manifest()
                for name in manifest.files:
                    self._coordinator.put_blob(attempt, folder.read_output(name, manifest))
            except WorkError as error:
                ending = _failure(error)
            else:
                if self._coordinator.submit(attempt, manifest) is None:
                    last = folder.path.with_name(f"last-{running.lease.conf.task.kind}")
                    shutil.rmtree(last, ignore_errors=True)
                    folder.path.replace(last)
                return
        message = f"{ending.message}\n\nTo run just this unit again: {_rerun(folder)}"
        self._coordinator.fail(attempt, ending.model_copy(update={"message": message}))


def stop_slots(slots: Sequence[Slot]) -> None:
    """Ask busy slots to stop, and end those that have not within the grace."""
    for slot in slots:
        slot.request_stop()
    _await(slots, STOP_GRACE_SECONDS + 1)


def _await(slots: Sequence[Slot], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (slots := [slot for slot in slots if not slot.poll()]) and time.monotonic() < deadline:
        time.sleep(0.02)
    for slot in slots:
        slot.close()


def _failure(error: WorkError) -> Failure:
    return Failure(blame="unit", cause=error.cause, message=str(error))


def _rerun(folder: UnitFolder) -> str:
    return shell_line(["kinlore", "unit", "run", str(folder.path)])

"""Keep a host's slots busy with a coordinator's units."""

import contextlib
import random
import threading
import time
from collections.abc import Mapping, Sequence

from kinlore.base.errors import KinloreError
from kinlore.units.control import STOP_GRACE_SECONDS
from kinlore.units.protocol import INTERRUPTED, Coordinator, Failure, Idle, Profile, Unreachable
from kinlore.worker import gpus
from kinlore.worker.attempt import HostAttempt
from kinlore.worker.limits import Limits, ResourceMonitor
from kinlore.worker.slot import Done, Slot
from kinlore.worker.workdirs import WorkDir

POLL_SECONDS = 0.1
_RETIREMENT_SECONDS = 2.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 60.0
_RETRY_SHARE = 0.25  # Of the time for which the coordinator has been out of reach.


class Listener:
    """Told what a worker's owner may want to know."""

    def ended(self, assignment: HostAttempt, failure: Failure | None) -> None: ...

    def waiting(self, reason: str | None) -> None: ...


class Worker:
    """There is a core for each slot. A unit that uses several keeps that many slots idle."""

    def __init__(
        self, coordinator: Coordinator, profile: Profile, workdir: WorkDir,
        limits: Limits | None = None, listener: Listener | None = None,
        models: Mapping[str, bytes] | None = None,
    ) -> None:  # fmt: skip
        """`models` are for `fit` units. Only the process that made them can give them."""
        self._models = models or {}
        self._coordinator, self._profile, self._workdir = coordinator, profile, workdir
        self._listener = listener or Listener()
        self._news = threading.Event()
        self._news.set()
        self._slots = [Slot(self._news, self._variables(n)) for n in range(profile.slots)]
        self._monitor = ResourceMonitor(self._slots, workdir.path, limits)
        self.assignments: dict[int, HostAttempt] = {}
        for index, slot in enumerate(self._slots):
            if receipt := workdir.unsent(index):  # It ended before a restart.
                left = self.assignments[index] = HostAttempt(receipt.lease, index, slot, workdir)
                left.ending, left.evidence = Done(None), receipt.evidence
        self.is_registered = False
        self._unasked = set(range(profile.slots))  # They may hold leases that they do not know of.
        self._ask_at: dict[object, float] = {}  # By GPU, since slots differ in nothing else.
        self._lost_at: float | None = None
        self._retry_at = 0.0

    @property
    def busy(self) -> bool:
        return bool(self.assignments)

    def work(self) -> None:
        """Wait a moment for news, hand in what has ended, and fill the idle slots."""
        self._news.wait(POLL_SECONDS)
        self._news.clear()
        for assignment in self._running():
            assignment.poll(self._monitor)
        if time.monotonic() < self._retry_at:
            return
        try:
            if not self.is_registered:
                self._coordinator.register(self._profile)
                self.is_registered = True
            self._report()
            self._fill_slots()
            self._lost_at = None
        except Unreachable as error:
            now = time.monotonic()
            self._lost_at = self._lost_at or now
            wait = min(_RETRY_SHARE * (now - self._lost_at), _LONGEST_RETRY_SECONDS)
            # At random, so that a restarted server does not meet all its hosts at once.
            self._retry_at = now + max(wait, _FIRST_RETRY_SECONDS) * random.uniform(0.5, 1)
            self._listener.waiting(str(error))

    def set_paused(self, paused: bool) -> None:
        """Freeze or thaw every slot's processes. Do not call `work` while they are frozen."""
        self._monitor.set_paused(paused)

    def stop(self) -> None:
        """Let running units save their work, then end every slot."""
        try:
            self._interrupt(self._running())
            idle = [slot for slot in self._slots if slot.pid]
            for slot in idle:
                slot.request_retirement()
            _await(idle, _RETIREMENT_SECONDS)
        finally:
            self._monitor.close()
            for slot in self._slots:
                slot.close()
        with contextlib.suppress(KinloreError):  # Results wait on disk, and leases run out.
            for assignment in self.assignments.values():
                assignment.ending = assignment.ending or INTERRUPTED
                assignment.hand_in(self._coordinator)

    def _variables(self, index: int) -> dict[str, str]:
        profile = self._profile
        own_gpu = gpus.only(profile.gpu_of(index)) if profile.states_its_means else {}
        return self._workdir.variables(index) | own_gpu

    def _running(self) -> list[HostAttempt]:
        return [assignment for assignment in self.assignments.values() if assignment.is_running]

    def _report(self) -> None:
        for index, assignment in list(self.assignments.items()):
            lease, now = assignment.lease, time.monotonic()
            if not assignment.ending and now - assignment.reported_at >= lease.progress_seconds:
                assignment.reported_at = now
                steps = assignment.slot.env_steps if assignment.is_running else 0
                if not self._coordinator.progress(lease.attempt, steps):
                    self._interrupt([assignment])
            if assignment.ending:
                failure = assignment.hand_in(self._coordinator)
                del self.assignments[index]
                self._ask_at.clear()
                self._listener.ended(assignment, failure)

    def _interrupt(self, assignments: Sequence[HostAttempt]) -> None:
        endings = stop_slots([each.slot for each in assignments if each.is_running])
        for each in assignments:
            ending = endings.get(each.slot)
            each.finish(ending if isinstance(ending, Done) else INTERRUPTED, self._monitor)

    def _fill_slots(self) -> None:
        while free := len(self._slots) - sum(map(self._cores, self._running())):
            waiting = (a for a in self.assignments.values() if not (a.is_running or a.ending))
            if (assignment := next(waiting, None) or self._claim()) is None:
                return
            if (cores := self._cores(assignment)) > free:
                return
            assignment.start(self._coordinator, self._monitor, cores, self._profile, self._models)

    def _claim(self) -> HostAttempt | None:
        now, refused = time.monotonic(), set()
        for index in sorted(set(range(len(self._slots))) - self.assignments.keys()):
            gpu = self._profile.gpu_of(index)
            if index not in self._unasked and (gpu in refused or now < self._ask_at.get(gpu, 0)):
                continue
            self._unasked.add(index)  # The answer may get lost.
            answer = self._coordinator.claim(index)
            self._unasked.discard(index)
            if not isinstance(answer, Idle):
                claimed = HostAttempt(answer, index, self._slots[index], self._workdir)
                self._listener.waiting(None)
                return self.assignments.setdefault(index, claimed)
            refused.add(gpu)
            self._ask_at[gpu] = now + answer.wait_seconds * random.uniform(0.75, 1.25)
            self._listener.waiting(None if self.busy else answer.reason)
        return None

    def _cores(self, assignment: HostAttempt) -> int:
        return min(assignment.lease.conf.cores, len(self._slots))


def stop_slots(slots: Sequence[Slot]) -> dict[Slot, Done | Failure]:
    """Ask busy slots to stop, and end those that have not within the grace."""
    for slot in slots:
        slot.request_stop()
    return _await(slots, STOP_GRACE_SECONDS + 1)


def _await(slots: Sequence[Slot], seconds: float) -> dict[Slot, Done | Failure]:
    deadline, endings = time.monotonic() + seconds, dict[Slot, Done | Failure]()
    while (slots := [s for s in slots if s not in endings]) and time.monotonic() < deadline:
        endings |= {slot: ending for slot in slots if (ending := slot.poll())}
        time.sleep(0.002)
    for slot in slots:
        slot.close()
    return endings

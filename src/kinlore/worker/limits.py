"""Measure what each slot's processes use, and hold all of them together to the owner's limits.

It has a thread of its own, so that the limits hold while the worker waits for a network.
"""

import contextlib
import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from kinlore.base.platform import resources
from kinlore.base.platform.resources import Use
from kinlore.base.sizes import size
from kinlore.units.protocol import MAX_SAMPLES, Evidence, Failure, Sample
from kinlore.worker.gpus import sample_gpu
from kinlore.worker.slot import Slot

_LIMITED_SECONDS, _UNLIMITED_SECONDS = 0.1, 0.5  # Between looks.
_SEARCH_SECONDS = 3.0  # Between searches for helpers, if unlimited: each reads every process.
_LATEST_SAMPLES = 8
_CPU_SLACK_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 1.0
_BURST = 1.25  # Times the lent cores.


@dataclass(frozen=True, slots=True)
class Limits:
    cpus: float
    memory: int
    disk: int


@dataclass(slots=True)
class Gauge:
    """One attempt's use so far."""

    folder: Path
    gpu: int | None
    began_at: float = field(default_factory=time.monotonic)
    cpu_seconds: float = 0.0
    peak_resident: int = 0
    peak_committed: int = 0
    peak_disk: int = 0
    samples: list[Sample] = field(default_factory=list)
    offence: Failure | None = None  # The limit for which its slot was ended.

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self.began_at

    def add(self, sample: Sample) -> None:
        self.peak_resident = max(self.peak_resident, sample.resident)
        self.peak_committed = max(self.peak_committed, sample.committed)
        samples = [*self.samples, sample]
        if len(samples) > MAX_SAMPLES:  # The earlier stay evenly spread, and the latest stay whole.
            crowded = range(1, len(samples) - _LATEST_SAMPLES)
            del samples[min(crowded, key=lambda i: samples[i + 1].seconds - samples[i - 1].seconds)]
        self.samples = samples

    def evidence(self, exit_status: int | None, log: str) -> Evidence:
        return Evidence(
            exit_status=exit_status,
            log=log,
            cpu_seconds=round(self.cpu_seconds, 2),
            wall_seconds=round(self.wall_seconds, 2),
            peak_resident=self.peak_resident,
            peak_committed=self.peak_committed,
            peak_disk=max(self.peak_disk, resources.folder_size(self.folder)),
            samples=tuple(self.samples),
        )


class ResourceMonitor:
    def __init__(self, slots: Sequence[Slot], workdir: Path, limits: Limits | None) -> None:
        self._slots, self._workdir, self._limits = slots, workdir, limits
        self._gauges: dict[Slot, Gauge] = {}
        self._families: dict[int, list[psutil.Process]] = {}
        self._uses: dict[int, Use] = {}  # By the slot's process id.
        self._own = _own_use()
        self._disk_used, self._cpu_unpaid, self._cpu_debt = 0, 0.0, 0.0
        self._pausing, self._paused, self._throttled = threading.Lock(), False, False
        self._suspended: set[psutil.Process] = set()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def begin(self, slot: Slot, folder: Path, gpu: int | None) -> Gauge:
        with self._lock:
            self._gauges[slot] = Gauge(folder, gpu)
            return self._gauges[slot]

    def end(self, slot: Slot) -> None:
        with self._lock:
            self._read(slot)
            self._gauges.pop(slot, None)

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        self._suspend_or_resume()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _watch(self) -> None:
        limits, looked_at, search_at = self._limits, time.monotonic(), 0.0
        while not self._closed.wait(_LIMITED_SECONDS if limits else _UNLIMITED_SECONDS):
            if self._paused:
                continue
            families, pids = self._families, {slot.pid for slot in self._slots if slot.pid}
            if limits or looked_at >= search_at or pids != families.keys():
                families, search_at = self._find_families(), looked_at + _SEARCH_SECONDS
            self._disk_used = resources.folder_size(self._workdir) if limits else 0
            with self._lock:
                self._families = families
                self._uses = {pid: use for pid, use in self._uses.items() if pid in families}
                for slot in self._slots:
                    self._read(slot)
                if limits:
                    self._hold_to_memory(limits.memory)
                    self._hold_to_disk(limits.disk)
            seconds = -looked_at + (looked_at := time.monotonic())
            if limits:
                self._hold_to_cores(limits.cpus, seconds)

    def _find_families(self) -> dict[int, list[psutil.Process]]:
        return resources.families([pid for slot in self._slots if (pid := slot.pid)])

    def _suspend_or_resume(self) -> None:
        """Windows counts suspensions, so a process gets one at a time, whatever the reasons."""
        with self._pausing:
            families = self._find_families() if self._paused or self._throttled else {}
            wanted = {process for family in families.values() for process in family}
            for process in wanted ^ self._suspended:
                with contextlib.suppress(psutil.Error):
                    # By its id: one that was suspended as it started may seem another by now.
                    (process.suspend if process in wanted else psutil.Process(process.pid).resume)()
            self._suspended = wanted

    def _read(self, slot: Slot) -> None:
        use, spent = Use(), 0.0
        if pid := slot.pid:
            with contextlib.suppress(psutil.Error):
                use = resources.use_of(self._families.get(pid) or [psutil.Process(pid)])
            before = self._uses.get(pid, Use()).cpu_seconds
            spent = max(0.0, use.cpu_seconds - before)
            self._uses[pid] = use._replace(cpu_seconds=before + spent)
            self._cpu_unpaid += spent
        if gauge := self._gauges.get(slot):
            gauge.cpu_seconds += spent
            gauge.add(self._sample(gauge, use))

    def _sample(self, gauge: Gauge, use: Use) -> Sample:
        free_memory, free_disk = resources.memory()[1], 0
        with contextlib.suppress(OSError):
            free_disk = shutil.disk_usage(self._workdir).free
        if self._limits:
            free_memory = min(free_memory, self._limits.memory - self._resident())
            free_disk = min(free_disk, self._limits.disk - self._disk_used)
        return Sample(
            seconds=round(gauge.wall_seconds, 2),
            resident=use.resident,
            committed=use.committed,
            free_memory=max(free_memory, 0),
            free_disk=max(free_disk, 0),
            **sample_gpu(gauge.gpu),
        )

    def _resident(self) -> int:
        return self._own.resident + sum(use.resident for use in self._uses.values())

    def _hold_to_memory(self, limit: int) -> None:
        """Idle slots go first, since they are only being kept warm; then the largest."""
        held = {slot: self._uses.get(slot.pid or 0, Use()).resident for slot in self._slots}
        total = self._resident()
        for slot in sorted(held, key=lambda slot: (slot in self._gauges, -held[slot])):
            if total > limit and held[slot]:
                text = f"The worker held {size(total)} of memory, and its limit is {size(limit)}."
                self._end_slot(slot, Failure.of("out_of_memory", text))
                total -= held[slot]

    def _hold_to_disk(self, limit: int) -> None:
        if (used := self._disk_used) > limit and self._gauges:
            for gauge in self._gauges.values():
                gauge.peak_disk = max(gauge.peak_disk, resources.folder_size(gauge.folder))
            text = f"The worker's files came to {size(used)}; its limit is {size(limit)}."
            largest = max(self._gauges, key=lambda slot: self._gauges[slot].peak_disk)
            self._end_slot(largest, Failure.of("disk_full", text))

    def _end_slot(self, slot: Slot, offence: Failure) -> None:
        if gauge := self._gauges.get(slot):
            gauge.offence = gauge.offence or offence
        slot.kill()

    def _hold_to_cores(self, cpus: float, seconds: float) -> None:
        """Pause every process for as long as they have together used too much."""
        before, self._own = self._own, _own_use()
        with self._lock:
            spent = self._cpu_unpaid + self._own.cpu_seconds - before.cpu_seconds
            self._cpu_unpaid = 0.0
        self._cpu_debt = max(self._cpu_debt + spent - cpus * seconds, -_CPU_SLACK_SECONDS)
        if self._cpu_debt < _CPU_SLACK_SECONDS:
            return
        if spent > _BURST * cpus * seconds:
            resources.confine([each for family in self._families.values() for each in family], cpus)
        self._throttled = True
        self._suspend_or_resume()
        self._closed.wait(min(self._cpu_debt / cpus, _LONGEST_PAUSE_SECONDS))
        self._throttled = False
        self._suspend_or_resume()


def _own_use() -> Use:
    return resources.use_of([psutil.Process()], with_ended_children=False)

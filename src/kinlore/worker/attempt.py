"""One attempt on its host: from a lease, through a slot, to the coordinator's answer."""

import base64
import contextlib
import time
from collections.abc import Mapping
from typing import Any

from kinlore.base.errors import WorkError
from kinlore.units.conf import UnitConf
from kinlore.units.kinds.fit import FitTask
from kinlore.units.protocol import (
    MAX_LOG_CHARACTERS,
    NO_EVIDENCE,
    Coordinator,
    Evidence,
    Failure,
    Lease,
    Profile,
    Unreachable,
)
from kinlore.worker.diagnosis import diagnose_own_error, with_evidence
from kinlore.worker.gpus import index_of
from kinlore.worker.limits import Gauge, ResourceMonitor
from kinlore.worker.slot import Done, Slot
from kinlore.worker.workdirs import WorkDir


class HostAttempt:
    def __init__(self, lease: Lease, index: int, slot: Slot, workdir: WorkDir) -> None:
        self.lease, self.index, self.slot, self._workdir = lease, index, slot, workdir
        self.gauge: Gauge | None = None  # Until it starts.
        self.ending: Done | Failure | None = None
        self.evidence: Evidence = NO_EVIDENCE
        self.reported_at = time.monotonic()
        self._folder = workdir.unit_folder(index, lease)
        self._first_progress: tuple[float, int] | None = None

    @property
    def is_running(self) -> bool:
        return self.gauge is not None and self.ending is None

    @property
    def seconds_left(self) -> float | None:
        """By its own pace once it has one, and until then by the coordinator's estimate."""
        steps, left = self.slot.env_steps, self.lease.conf.steps - self.slot.env_steps
        if self._first_progress and steps > self._first_progress[1]:
            since, first = self._first_progress
            return max(left, 0) * (time.monotonic() - since) / (steps - first)
        expected = self.lease.expected_seconds
        return expected and max(expected - (self.gauge.wall_seconds if self.gauge else 0), 0)

    def start(
        self,
        coordinator: Coordinator,
        monitor: ResourceMonitor,
        cores: int,
        host: Profile,
        models: Mapping[str, bytes],
    ) -> None:
        lease, folder, workdir = self.lease, self._folder, self._workdir
        try:
            conf, gpu = _on_own_gpu(workdir.admit(lease.conf), host, self.index)
            folder.fill(conf, lambda blob: coordinator.get_blob(lease.attempt, blob))
            workdir.remember(self.index, lease)
            self.gauge = monitor.begin(self.slot, workdir.own_folder(self.index, lease), gpu)
            job: dict[str, Any] = {
                "unit": str(folder.path),
                "cores": cores,
                "loads": _loaded_by(conf),
            }
            if isinstance(conf.task, FitTask) and conf.task.name in models:
                job["model"] = base64.b64encode(models[conf.task.name]).decode()
            self.slot.start(job, folder.log, conf.settings.stall_seconds)
        except Unreachable:
            raise
        except (WorkError, OSError) as error:
            monitor.end(self.slot)
            self.ending = diagnose_own_error(error)

    def poll(self, monitor: ResourceMonitor) -> None:
        ending = self.slot.poll()
        if self.slot.env_steps and not self._first_progress:
            self._first_progress = time.monotonic(), self.slot.env_steps
        if ending:
            self.finish(ending, monitor)

    def finish(self, ending: Done | Failure, monitor: ResourceMonitor) -> None:
        monitor.end(self.slot)
        self.ending = ending
        if self.gauge is None:
            return
        log = self._workdir.redacted(self.slot.read_log())[-MAX_LOG_CHARACTERS:]
        self.evidence = self.gauge.evidence(self.slot.exit_status, log)
        if isinstance(ending, Failure):
            self.ending = self.gauge.offence or with_evidence(ending, self.evidence)
            if self.ending.cause == "disk_full":  # Others need the room before the news is out.
                self._workdir.tidy(self.index, self.lease, "failed")
        else:
            with contextlib.suppress(OSError):  # A restart would then lose only its evidence.
                self._workdir.remember(self.index, self.lease, self.evidence)

    def hand_in(self, coordinator: Coordinator) -> Failure | None:
        """Return why it has not earned anything, if so. After Unreachable, call it again."""
        attempt, folder = self.lease.attempt, self._folder
        if isinstance(self.ending, Done):
            try:
                manifest = folder.read_manifest()
                for name in manifest.files:
                    coordinator.put_blob(attempt, folder.read_output(name, manifest))
            except Unreachable:
                raise
            except (WorkError, OSError) as error:
                self.ending = diagnose_own_error(error)
            else:
                refusal = coordinator.submit(attempt, manifest, self.evidence)
                self._workdir.tidy(self.index, self.lease, "failed" if refusal else "accepted")
                return refusal
        assert self.ending is not None
        stopped = self.ending.blame == "none"
        told = self.ending if stopped else self._workdir.outgoing(folder, self.ending)
        coordinator.fail(attempt, told, self.evidence)
        self._workdir.tidy(self.index, self.lease, "stopped" if stopped else "failed")
        return self.ending


def _loaded_by(conf: UnitConf) -> dict[str, str]:
    """Return what a process is bound to once it has run the unit: Python imports a name once."""
    source, fingerprint = conf.source, conf.fingerprint
    loaded = {"<folders>": repr((source.folders, source.cwd))} if source.folders else {}
    if fingerprint:
        loaded |= {name: file.digest for name, file in fingerprint.files.items()}
        loaded |= fingerprint.packages
        making = conf.settings.model_dump_json(include={"env", "env_kwargs", "wrappers"})
        loaded[making] = f"{fingerprint.problem} {fingerprint.arguments}"
    return loaded


def _on_own_gpu(conf: UnitConf, host: Profile, slot: int) -> tuple[UnitConf, int | None]:
    """Also return the card to watch. A slot that is given one sees it as the first."""
    learner, gpu = conf.settings.learner, host.gpu_of(slot)
    if not host.states_its_means:
        return conf, None if learner.device == "cpu" else index_of(int(learner.device[5:] or 0))
    if learner.device.startswith("cuda"):
        learner = learner.model_copy(update={"device": "cuda"})
    settings = conf.settings.model_copy(update={"learner": learner})
    return conf.model_copy(update={"settings": settings}), gpu.index if gpu else None

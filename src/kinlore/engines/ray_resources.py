"""What a Ray cluster's nodes have free, and the demand that makes an autoscaler add nodes."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import RayError
from sqlalchemy import Connection, select

from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.store.schema import units

_READING_SECONDS = 1.0
_PEAK_SECONDS = 30.0  # An autoscaler looks every few seconds, and a round can be shorter.


class Resources(NamedTuple):
    cpus: int = 0
    gpus: int = 0

    @classmethod
    def of(cls, table: dict[str, float]) -> "Resources":
        return cls(int(table.get("CPU", 0)), int(table.get("GPU", 0)))


class FreeResources:
    """Read by a task, since Ray Client cannot ask. The driver never waits for a reading."""

    def __init__(self) -> None:
        self.by_node: dict[str, Resources] = {}
        self.as_of = self._asked_at = -math.inf
        self._read = ray.remote(num_cpus=0)(available_resources_per_node)
        self._reading: Any = None

    def refresh(self) -> None:
        if self._reading is not None and ray.wait([self._reading], timeout=0)[0]:
            with contextlib.suppress(RayError):  # Its node was lost.
                tables = ray.get(self._reading)
                self.by_node = {node: Resources.of(table) for node, table in tables.items()}
                self.as_of = self._asked_at
            self._reading = None
        if self._reading is None and time.monotonic() - self._asked_at >= _READING_SECONDS:
            self._reading, self._asked_at = self._read.remote(), time.monotonic()


class Workload:
    """How many slots the studies could keep busy, at most, of late."""

    def __init__(self, study_ids: Sequence[int]) -> None:
        self.slots, self.needs_gpu = 0, False
        self._study_ids = study_ids
        self._recent: deque[tuple[float, int]] = deque()

    def refresh(self, connection: Connection) -> None:
        slots, now = 0, time.monotonic()
        for study_id in self._study_ids:
            terms = StudyView.of(connection, study_id)
            if terms.row.state != "running":
                continue
            unfinished = select(units).filter_by(study_id=study_id)
            for unit in connection.execute(
                unfinished.where(units.c.state.in_(("waiting", "running")))
            ):
                slots += terms.settings.learner.processes if unit.kind == "learn" else 1
                self.needs_gpu |= bool(terms.needs_of(unit).gpu_memory)
        self._recent.append((now, slots))
        while self._recent[0][0] < now - _PEAK_SECONDS:
            self._recent.popleft()
        self.slots = max(slots for _, slots in self._recent)


class Demand:
    """Empty tasks that wait in Ray's queue, one for each slot that the cluster lacks.

    `request_resources` would replace other users' requests, and outlive a driver that was killed.
    """

    def __init__(self) -> None:
        self._tasks: list[Any] = []
        self._with_gpu = False
        self._nothing = ray.remote(num_cpus=1, max_retries=0)(lambda: None)

    def set(self, slots: int, with_gpu: bool = False) -> None:
        if self._tasks:
            self._tasks = ray.wait(self._tasks, num_returns=len(self._tasks), timeout=0)[1]
        while len(self._tasks) > (slots if with_gpu == self._with_gpu else 0):
            ray.cancel(self._tasks.pop())
        self._with_gpu = with_gpu
        while len(self._tasks) < slots:
            self._tasks.append(self._nothing.options(num_gpus=int(with_gpu)).remote())

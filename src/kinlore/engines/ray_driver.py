"""The Ray engine: keep an actor on each node of a cluster that exists, and relay its calls."""

import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from sqlalchemy import select

from kinlore.base.errors import InputError, WorkError, brief
from kinlore.coordinator import endings
from kinlore.coordinator.host_store import Caller
from kinlore.coordinator.leases import WorkspaceCoordinator
from kinlore.coordinator.schema import hosts, studies, units
from kinlore.coordinator.workspace import Workspace
from kinlore.engines.local import REPORT_SECONDS
from kinlore.engines.ray_node import Answer, Call, Node
from kinlore.engines.signals import deferred_signals
from kinlore.units.protocol import MAX_SLOTS, Failure, Idle

_START_SECONDS = 20.0  # An actor that has not started by then asks for half as many cores.
_RESTART_SECONDS, _STOP_SECONDS, _HOPELESS_SECONDS = 2.0, 10.0, 30.0
_MOST_LOSSES = 3  # Of a node's worker, with no result in between.


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join a cluster. One is never started here, since Ray would then contact outside hosts."""
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        raise InputError(
            "--engine ray joins a cluster that exists. Name it with --address HOST:PORT or "
            "RAY_ADDRESS; on one of its nodes, --address auto finds it."
        )
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot join the Ray cluster at {brief(address)}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@dataclass(slots=True)
class _Actor:
    node: str
    handle: Any
    slots: int
    coordinator: WorkspaceCoordinator
    call: Any  # A reference to its next call.
    made_at: float = field(default_factory=time.monotonic)
    has_started: bool = False


@dataclass(kw_only=True)
class Driver:
    workspace: Workspace
    study_ids: Sequence[int]
    parcel: bytes
    most_slots: int | None
    wants_gpus: bool
    warn: Callable[[str], None]
    models: Mapping[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._actors: dict[str, _Actor] = {}
        self._granted: dict[str, int] = {}  # Fewer cores than a node has, where others use it.
        self._losses, self._lost_at = Counter[str](), dict[str, float]()
        self._last_loss = ""
        self._warned: set[str] = set()

    def run(self, report: Callable[[], None]) -> None:
        """Run the studies until none is running. The caller must hold them."""
        with deferred_signals() as signals:
            try:
                while not signals and self._any_is_running():
                    self._follow_nodes()
                    report()
                    self._relay(REPORT_SECONDS, stop=False)
                self._relay(_STOP_SECONDS, stop=True)
            finally:
                for actor in list(self._actors.values()):
                    self._drop(actor, "The driver was stopped.")
            report()

    def _any_is_running(self) -> bool:
        query = (
            select(studies.c.id).filter_by(state="running").where(studies.c.id.in_(self.study_ids))
        )
        with self.workspace.database.reading() as connection:
            return connection.execute(query).first() is not None

    def _follow_nodes(self) -> None:
        now = time.monotonic()
        nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        nodes = {node: has for node, has in nodes.items() if has.get("CPU", 0) >= 1}
        for actor in list(self._actors.values()):
            if actor.node not in nodes:
                self._drop(actor, "Its Ray node left the cluster.")
            elif not actor.has_started and now - actor.made_at > _START_SECONDS:
                self._granted[actor.node] = max(1, actor.slots // 2)
                self._warn("Other work holds some of a Ray node's cores, so fewer are asked for.")
                self._drop(actor, "")
        for node, has in nodes.items():
            room = (self.most_slots or 2**31) - sum(actor.slots for actor in self._actors.values())
            rested = now - self._lost_at.get(node, -_RESTART_SECONDS) >= _RESTART_SECONDS
            if node not in self._actors and room and rested and self._losses[node] < _MOST_LOSSES:
                self._start(
                    node, min(room, MAX_SLOTS, self._granted.get(node, int(has["CPU"]))), has
                )
        if not nodes:
            self._warn("The Ray cluster has no node with a CPU. The study waits for one.")
        elif (
            not self._actors and now - max(self._lost_at.values(), default=now) > _HOPELESS_SECONDS
        ):
            raise WorkError(
                "No Ray node can keep a worker running. Each needs this version of kinlore "
                f"installed. The last error was: {self._last_loss}"
            )

    def _start(self, node: str, slots: int, has: dict[str, float]) -> None:
        takes_gpus = self.wants_gpus and node not in self._granted
        handle: Any = ray.remote(Node).options(
            num_cpus=slots,
            num_gpus=min(int(has.get("GPU", 0)), slots) if takes_gpus else 0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        ).remote(slots, self.parcel, self.models)  # fmt: skip
        caller = Caller(f"ray {node}", studies=tuple(self.study_ids))
        coordinator = WorkspaceCoordinator(self.workspace, caller)
        self._actors[node] = _Actor(node, handle, slots, coordinator, handle.exchange.remote(None))

    def _relay(self, seconds: float, *, stop: bool) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            calls = {a.call: a for a in self._actors.values() if a.has_started or not stop}
            if not calls:
                time.sleep(0 if stop else left)
                return
            for ready in ray.wait(list(calls), timeout=left)[0]:
                self._serve(calls[ready], stop)

    def _serve(self, actor: _Actor, stop: bool) -> None:
        try:
            call: Call | None = ray.get(actor.call)
        except RayError as error:
            self._last_loss = str(error).strip()[-2000:]
            self._losses[actor.node] += 1
            self._lost_at[actor.node] = time.monotonic()
            self._warn(f"A worker on the Ray node {actor.node[:8]} was lost. Its units run again.")
            self._drop(actor, f"Its Ray node or worker was lost. {self._last_loss}")
            return
        if call is None:
            self._drop(actor, "The worker was stopped.")
            return
        actor.has_started = True
        try:
            answer = Answer(getattr(actor.coordinator, call.name)(*call.arguments), stop=stop)
        except WorkError as error:
            if call.name != "get_blob":
                raise
            answer = Answer(error=(str(error), error.cause), stop=stop)
        if call.name == "submit":
            self._losses[actor.node] = 0
        if isinstance(answer.value, Idle) and answer.value.reason:
            self._warn(answer.value.reason)
        actor.call = actor.handle.exchange.remote(answer)

    def _drop(self, actor: _Actor, why: str) -> None:
        del self._actors[actor.node]
        with contextlib.suppress(RayError):
            ray.kill(actor.handle)
        own = (hosts.c.identity == f"ray {actor.node}") & units.c.study_id.in_(self.study_ids)
        with self.workspace.database.writing() as connection:
            endings.end_all(self.workspace, connection, own, Failure.of("interrupted", why))

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

"""The Ray engine: keep an actor on each node of a cluster that exists, and relay its calls."""

import contextlib
import logging
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from grpc import RpcError
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from sqlalchemy import ColumnElement, select

from kinlore.base.errors import InputError, WorkError, brief
from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.schema import attempts, hosts, studies, units
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines import ray_address
from kinlore.engines.local import REPORT_SECONDS
from kinlore.engines.ray_node import Answer, Call, Node
from kinlore.engines.ray_resources import Demand, FreeResources, Resources, Workload
from kinlore.engines.signals import deferred_signals
from kinlore.units.protocol import MAX_SLOTS, Failure, Idle

# Other work may take what an actor was about to get, so one that has not started by then is asked
# for afresh. The wait doubles each time, since its node may only be slow.
_START_SECONDS = 60.0
_SETTLE_SECONDS = 2.0  # After an actor starts or ends, until Ray's count of free resources is true.
_STOP_SECONDS, _HOPELESS_SECONDS = 10.0, 30.0
_MOST_LOSSES = 3  # Of a node's worker, with no result in between.
_JOIN_TRIES = 3
_SAME_KINLORE = "Each node, the head too, needs this version of kinlore installed."


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join a cluster. One is never started here, since Ray would then contact outside hosts."""
    if ray.is_initialized():
        yield
        return
    given = (address or os.environ.get("RAY_ADDRESS", "")).strip()
    address = ray_address.joinable(given)
    try:
        _join(address)
    except (OSError, ValueError, RuntimeError) as error:
        advice = "" if "://" in address else (
            " If this computer is not one of its nodes, join through Ray Client: "
            f"--address ray://HOST:{ray_address.CLIENT_PORT}"
        )  # fmt: skip
        raise InputError(
            f"Cannot join the Ray cluster at {brief(address)}: {str(error).rstrip('.')}.{advice}"
        ) from None
    try:
        if "://" in address and "://" not in given:
            _check_same_cluster(given, address)
        yield
    finally:
        ray.shutdown()


def _join(address: str) -> None:
    """Ray Client's server forks a process for each client, which now and then dies at once."""
    for tries_left in reversed(range(_JOIN_TRIES)):
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
            return
        except ConnectionAbortedError:
            if not tries_left:
                raise


def _check_same_cluster(given: str, joined: str) -> None:
    """One computer can be the head of several."""
    own = ray.get_runtime_context().gcs_address
    if ray_address.split(own)[2] != ray_address.split(given)[2]:
        raise InputError(
            f"No Ray node runs on this computer, so it can join {brief(given)} only through Ray "
            f"Client, and {joined} leads to another cluster, at {own}. Give the right port as "
            "--address ray://HOST:PORT."
        )


@dataclass(slots=True)
class _Actor:
    node: str
    handle: Any
    holds: Resources
    coordinator: WorkspaceCoordinator
    call: Any  # A reference to its next call.
    has_started: bool = False
    could_hold: Resources | None = None  # More, now that other work has freed it.


@dataclass(slots=True)
class _History:
    """Of one node's actors."""

    changed_at: float = -math.inf
    start_seconds: float = _START_SECONDS
    losses: int = 0


@dataclass(kw_only=True)
class Driver:
    workspace: Workspace
    study_ids: Sequence[int]
    archive: bytes
    most_slots: int | None
    wants_gpus: bool
    warn: Callable[[str], None]
    models: Mapping[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._actors: dict[str, _Actor] = {}
        self._history = defaultdict[str, _History](_History)
        self._free, self._demand = FreeResources(), Demand()
        self._workload = Workload(self.study_ids)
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
            except (ConnectionError, RpcError) as error:
                raise WorkError(
                    "The connection to the Ray cluster was lost. The same command resumes the "
                    f"work. {str(error)[-500:]}"
                ) from None
            finally:
                with contextlib.suppress(Exception):  # Ray Client, cut off, raises the bare class.
                    self._demand.set(0)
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
        with self.workspace.database.reading() as connection:
            self._workload.refresh(connection)
        self._free.refresh()
        now, nodes = time.monotonic(), self._usable_nodes()
        for actor in list(self._actors.values()):
            history = self._history[actor.node]
            if actor.node not in nodes:
                self._drop(actor, "Its Ray node left the cluster, or cannot run the study.")
            elif not actor.has_started and now - history.changed_at > history.start_seconds:
                history.start_seconds *= 2
                self._drop(actor, "")
        for node in sorted(nodes, key=lambda node: -nodes[node].gpus * self.wants_gpus):
            self._use(node, nodes[node])
        self._ask_for_more(nodes)
        histories = [self._history[node] for node in nodes]
        if not nodes:
            lacking = "a GPU" if self._workload.needs_gpu else "a CPU"
            self._warn(f"The Ray cluster has no node with {lacking}. The study waits for one.")
        elif all(
            h.losses >= _MOST_LOSSES and now - h.changed_at > _HOPELESS_SECONDS for h in histories
        ):
            raise WorkError(
                f"No Ray node can keep a worker running. {_SAME_KINLORE} "
                f"The last error was: {self._last_loss}"
            )

    def _usable_nodes(self) -> dict[str, Resources]:
        nodes = {n["NodeID"]: Resources.of(n["Resources"]) for n in ray.nodes() if n["Alive"]}
        # Under a cap, slots without a GPU would keep out those that can learn.
        least_gpus = int(self._workload.needs_gpu and self.most_slots is not None)
        return {node: has for node, has in nodes.items() if has.cpus and has.gpus >= least_gpus}

    def _use(self, node: str, has: Resources) -> None:
        """Start an actor with what the node has free, or note that its actor could have more."""
        history, actor = self._history[node], self._actors.get(node)
        if history.losses >= _MOST_LOSSES or not self._is_settled(node):
            return
        holds, free = actor.holds if actor else Resources(), self._free.by_node[node]
        cpus = min(has.cpus, MAX_SLOTS, holds.cpus + min(free.cpus, self._room()))
        gpus = min(has.gpus, cpus, holds.gpus + free.gpus) if self.wants_gpus else 0
        could_hold = Resources(cpus, gpus)
        if actor:
            actor.could_hold = None if could_hold == holds else could_hold
        elif cpus:
            self._start(node, could_hold)
        elif not self._actors and not any(free.cpus for free in self._free.by_node.values()):
            self._warn("Other work holds all of the Ray cluster's CPUs. The study waits for some.")

    def _is_settled(self, node: str) -> bool:
        since = self._history[node].changed_at + _SETTLE_SECONDS
        return node in self._free.by_node and self._free.as_of > since

    def _room(self) -> int:
        return (self.most_slots or sys.maxsize) - sum(a.holds.cpus for a in self._actors.values())

    def _ask_for_more(self, nodes: Mapping[str, Resources]) -> None:
        needs_gpu = self._workload.needs_gpu
        lacking = min(self._workload.slots, self.most_slots or sys.maxsize)
        for node, has in nodes.items():
            holds = self._actors[node].holds if node in self._actors else Resources()
            free = self._free.by_node[node] if self._is_settled(node) else has
            if holds.gpus or free.gpus or not needs_gpu:
                lacking -= min(has.cpus, holds.cpus + free.cpus)
        self._demand.set(max(lacking, 0), with_gpu=needs_gpu)

    def _start(self, node: str, holds: Resources) -> None:
        try:
            handle: Any = ray.remote(Node).options(
                num_cpus=holds.cpus,
                num_gpus=holds.gpus,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            ).remote(holds.cpus, self.archive, self.models)  # fmt: skip
            call = handle.exchange.remote(None)
        except ImportError as error:  # Ray Client's server loads the class.
            raise WorkError(f"The Ray cluster's head says: {error}. {_SAME_KINLORE}") from None
        caller = Caller(f"ray {node}", studies=tuple(self.study_ids))
        coordinator = WorkspaceCoordinator(self.workspace, caller)
        self._actors[node] = _Actor(node, handle, holds, coordinator, call)
        self._history[node].changed_at = time.monotonic()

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
            self._history[actor.node].losses += 1
            self._warn(f"A worker on the Ray node {actor.node[:8]} was lost. Its units run again.")
            self._drop(actor, f"Its Ray node or worker was lost. {self._last_loss}")
            return
        if call is None:
            self._drop(actor, "The worker was stopped.")
            return
        actor.has_started = True
        if call.name == "claim" and actor.could_hold and not stop:
            if not self._is_busy(actor):
                self._drop(actor, "")  # Ray cannot resize an actor, so an idle one is replaced.
                cpus = min(actor.could_hold.cpus, self._room())
                self._start(actor.node, Resources(cpus, min(actor.could_hold.gpus, cpus)))
                return
            if _is_worth_idling_for(actor.could_hold, actor.holds):
                actor.call = actor.handle.exchange.remote(Answer(Idle()))
                return
        try:
            answer = Answer(getattr(actor.coordinator, call.name)(*call.arguments), stop=stop)
        except WorkError as error:
            if call.name != "get_blob":
                raise
            answer = Answer(error=(str(error), error.cause), stop=stop)
        if call.name == "submit":
            self._history[actor.node].losses = 0
        if isinstance(answer.value, Idle) and answer.value.reason:
            self._warn(answer.value.reason)
        actor.call = actor.handle.exchange.remote(answer)

    def _is_busy(self, actor: _Actor) -> bool:
        query = select(attempts.c.id).join(units).join(hosts, hosts.c.id == attempts.c.host_id)
        query = query.where(self._attempts_of(actor), attempts.c.state == "running")
        with self.workspace.database.reading() as connection:
            return connection.execute(query).first() is not None

    def _attempts_of(self, actor: _Actor) -> ColumnElement[bool]:
        return (hosts.c.identity == f"ray {actor.node}") & units.c.study_id.in_(self.study_ids)

    def _drop(self, actor: _Actor, why: str) -> None:
        del self._actors[actor.node]
        self._history[actor.node].changed_at = time.monotonic()
        with contextlib.suppress(Exception):  # Ray Client, cut off, raises the bare class.
            ray.kill(actor.handle)
        with self.workspace.database.writing() as connection:
            ending = Failure.of("interrupted", why)
            transitioner.end_all(self.workspace, connection, self._attempts_of(actor), ending)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)


def _is_worth_idling_for(could_hold: Resources, holds: Resources) -> bool:
    """A smaller gain waits for the end of the round, when the actor is idle anyway."""
    return could_hold.cpus >= 2 * holds.cpus or could_hold.gpus >= max(2 * holds.gpus, 1)

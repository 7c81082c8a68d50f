"""Choose the unit that a slot gets next. No query here grows with the number of hosts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.coordinator.dispatch.eligibility import why_ineligible
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.schedules import placement
from kinlore.coordinator.schedules.learners import MOST_LEARNERS
from kinlore.coordinator.schedules.registry import go_on_after_loss
from kinlore.coordinator.store import host_store, learner_store, unit_store
from kinlore.coordinator.store.blobs import LostBlob
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.host_store import Caller, HostRow
from kinlore.coordinator.store.schema import attempts, demands, hosts, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.protocol import Idle

TRIAL_HOSTS, TRIAL_RESULTS = 3, 2
_CANDIDATES = 16
_SHORTEST_WAIT, _LONGEST_WAIT, _WAIT_SHARE = 0.25, 60.0, 0.05  # Of a unit's length.
_IDLE_CALLS_A_SECOND = 200
_WAIT_FOR_A_STUDY = 2.0
_SHORTEST_DEMAND = 5.0  # For so many seconds at least, an account that asked still wants work.

_OF_STUDY = units.c.study_id == bindparam("study_id")
_READY = Prepared(
    select(units)
    .where(_OF_STUDY, units.c.state == bindparam("state"), units.c.shared == bindparam("shared"))
    .where(units.c.copy_at <= bindparam("now"))
    .where(units.c.kind == func.coalesce(bindparam("kind"), units.c.kind))
    .order_by(units.c.copy_at, units.c.id)
    .limit(bindparam("most"))
)
_HOSTS_ON_TRIAL = Prepared(
    select(attempts.c.host_id)
    .distinct()
    .join(units)
    .where(_OF_STUDY, units.c.state == "running", units.c.shared)
    .where(units.c.kind != "scout")
    .where(units.c.copy_at > bindparam("now"), attempts.c.state == "running")
)
_NOTE_DEMAND = Prepared(insert(demands).prefix_with("OR REPLACE"))
_ASKING = Prepared(
    select(demands.c.account_id)
    .where(demands.c.study_id == bindparam("study_id"), demands.c.until > bindparam("now"))
    .limit(MOST_LEARNERS + 1)
)
_HOSTS = Prepared(select(func.max(hosts.c.id)))


@dataclass(frozen=True, slots=True)
class Offer:
    view: StudyView
    unit: Row[Any]
    expected_seconds: float | None


@dataclass(slots=True)
class Scheduler:
    workspace: Workspace
    connection: Connection
    caller: Caller
    host: HostRow
    slot: int
    held: Sequence[Row[Any]]
    now: float
    _reasons: list[str] = field(default_factory=list)

    def choose(self) -> Offer | Idle:
        caller = self.caller
        studies = [
            view
            for view in StudyView.of_running(self.connection)
            if (view.row.served if caller.studies is None else view.row.id in caller.studies)
        ]
        # Rankings wait for what only a trusted slot can do. A copy is the last resort, except
        # for a learner's, whose agents would stand still.
        sources: list[Callable[[StudyView], Offer | None]] = []
        if caller.trusted:
            own = partial(self._offer, state="waiting", shared=False)
            if caller.studies is None and self.slot % 2:  # A flood of claims delays no ranking.
                sources += [partial(own, kind=kind) for kind in ("merge", "evaluate")]
            sources += [own]
        if caller.learning_slots is None or self.slot < caller.learning_slots:
            copy = partial(self._offer, state="running")
            sources += [self._first_choice, copy]
        for source in sources:
            for view in studies:
                if offer := source(view):
                    return offer
        if caller.trusted:
            return Idle(reason=next(iter(self._reasons), None))
        reason = (
            " ".join(list(dict.fromkeys(self._reasons))[:3]) if studies else "No study is running."
        )
        wait = min(map(self._wait, studies), default=_WAIT_FOR_A_STUDY)
        return Idle(reason=reason or None, wait_seconds=wait)

    def _first_choice(self, view: StudyView) -> Offer | None:
        offer = self._offer(view, "waiting")
        if view.row.asynchronous:
            offer = offer or self._offer(view, "running", kind="learn") or self._new_unit(view)
            if not self.caller.trusted and not self._why_ineligible(view, "learn"):
                self._note_demand(view, offer)
        return offer

    def _offer(
        self, view: StudyView, state: str, shared: bool = True, kind: str | None = None
    ) -> Offer | None:
        if shared and not view.row.served:
            return None
        unit = self._unit(view, state, shared, kind)
        return self._priced(view, unit) if unit and not self._must_wait(view, unit.kind) else None

    def _new_unit(self, view: StudyView) -> Offer | None:
        def may_run(kind: str) -> bool:
            if problem := self._why_ineligible(view, kind):
                self._reasons.append(f"The study '{view.row.name}' does not fit: {problem}.")
            return not (problem or self._must_wait(view, kind))

        study = Study.by_id(self.workspace, self.connection, view.row.id)
        asker = placement.Asker(self.host.id, self.caller.reports, self._wait(view), may_run)
        try:
            unit = placement.add_unit_for(study, asker)
        except LostBlob:
            go_on_after_loss(Study.by_id(self.workspace, self.connection, study.id))
            return None
        if unit is None:
            return None
        view = StudyView.of(self.connection, study.id)  # The first unit shows what the rest need.
        return self._priced(view, unit_store.by_id(self.connection, unit))

    def _priced(self, view: StudyView, unit: Row[Any]) -> Offer:
        own = host_store.speed(self.connection, view.row.id, self.host.id, unit.kind)
        speed = own or view.measures.of(unit.kind).steps_per_second
        return Offer(view, unit, unit.steps / speed if speed and unit.steps else None)

    def _unit(self, view: StudyView, state: str, shared: bool, kind: str | None) -> Row[Any] | None:
        own, marks = {attempt.unit_id for attempt in self.held}, shunning_marks(self.host)
        wanted = {"study_id": view.row.id, "state": state, "shared": shared, "now": self.now}
        for most in (1, _CANDIDATES):  # The first nearly always does.
            found = _READY.all(self.connection, **wanted, kind=kind, most=most)
            for unit in found:
                shunned = unit.shunned and any(unit.shunned.get(m, 0) > self.now for m in marks)
                if unit.id in own or shunned:
                    continue
                if (problem := self._why_ineligible(view, unit.kind, unit)) is None:
                    return unit
                self._reasons.append(f"The study '{view.row.name}' does not fit: {problem}.")
                if unit.kind != "fit":  # Only models differ in what they need.
                    return None
            if not found:
                break
        return None

    def _why_ineligible(
        self, view: StudyView, kind: str, unit: Row[Any] | None = None
    ) -> str | None:
        return host_store.why_it_differs(self.host, view.row.id, self.now) or why_ineligible(
            view, kind, host_store.read_profile(self.host.profile), self.slot, held=self.held,
            trusted=self.caller.trusted, shared=unit is None or unit.shared,
            needs=view.needs_of(unit) if unit else None,
        )  # fmt: skip

    def _must_wait(self, view: StudyView, kind: str) -> bool:
        if self.caller.trusted:
            return False
        return self._waits_for_trial(view, kind) or (kind == "learn" and self._has_its_share(view))

    def _waits_for_trial(self, view: StudyView, kind: str) -> bool:
        """A broken study should waste the time of a few hosts. The survey was the scouts' trial."""
        if kind == "scout" or view.measures.of(kind).results >= TRIAL_RESULTS:
            return False
        wanted = {"study_id": view.row.id, "now": self.now}
        trying = _HOSTS_ON_TRIAL.all(self.connection, **wanted)
        return len(trying) >= TRIAL_HOSTS and (self.host.id,) not in trying

    def _has_its_share(self, view: StudyView) -> bool:
        """The defences fail if one account trains most of a group."""
        held = learner_store.held_by_accounts(self.connection, view.row.id)
        own = held[self.host.account_id]
        if not own or own + 1 <= min(view.settings.population.size, MOST_LEARNERS) / 2:
            return False
        asking = _ASKING.all(self.connection, study_id=view.row.id, now=self.now)
        return any(held[account] < own for (account,) in asking)

    def _note_demand(self, view: StudyView, offer: Offer | None) -> None:
        until = self.now + max(_SHORTEST_DEMAND, 3 * self._wait(view))
        until += (offer and offer.expected_seconds) or 0
        key = {"study_id": view.row.id, "account_id": self.caller.account}
        _NOTE_DEMAND.run(self.connection, **key, until=until)

    def _wait(self, view: StudyView) -> float:
        """An idle host asks again after a small part of a unit's length, or later in a crowd."""
        settings, speed = view.settings, view.measures.of("learn").steps_per_second
        population = settings.population
        steps = (
            settings.env_steps / population.generations * population.group_size / population.size
        )
        seconds = _WAIT_SHARE * min(steps / speed, settings.slice_seconds) if speed else 0
        crowd = _HOSTS.scalar(self.connection) / _IDLE_CALLS_A_SECOND
        return min(max(seconds, crowd, _SHORTEST_WAIT), _LONGEST_WAIT)


def shunning_marks(host: HostRow) -> tuple[str, str]:
    return f"host {host.id}", f"account {host.account_id}"

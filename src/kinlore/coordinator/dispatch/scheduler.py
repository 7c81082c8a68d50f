"""Choose the unit that a slot gets next. No query here grows with the number of hosts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.coordinator.dispatch.eligibility import why_ineligible
from kinlore.coordinator.dispatch.slices import slice_steps
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.schedules.registry import schedule_of
from kinlore.coordinator.store import host_store
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.host_store import Caller, HostRow
from kinlore.coordinator.store.schema import attempts, shares, units
from kinlore.units.protocol import Idle

TRIAL_HOSTS, TRIAL_RESULTS = 3, 2
_CANDIDATES = 16
_SHORTEST_WAIT, _LONGEST_WAIT, _WAIT_SHARE = 0.25, 60.0, 0.05  # Of a unit's length.
_WAIT_FOR_A_STUDY = 2.0
_SHORTEST_DEMAND = 5.0  # For so many seconds at least, an account that asked still wants work.

_OF_STUDY = units.c.study_id == bindparam("study_id")
_READY = Prepared(
    select(units)
    .where(_OF_STUDY, units.c.state == bindparam("state"), units.c.shared == bindparam("shared"))
    .where(units.c.copy_at <= bindparam("now"))
    .order_by(units.c.copy_at, units.c.id)
    .limit(bindparam("most"))
)
_HOSTS_ON_TRIAL = Prepared(
    select(attempts.c.host_id)
    .distinct()
    .join(units)
    .where(_OF_STUDY, units.c.state == "running", units.c.shared)
    .where(units.c.copy_at > bindparam("now"), attempts.c.state == "running")
)
_SHARES = select(shares).filter_by(study_id=bindparam("study_id"))
_SHARE = Prepared(_SHARES.filter_by(account_id=bindparam("account_id")))
_OTHER_WITH_LESS = Prepared(
    _SHARES.where(
        shares.c.account_id != bindparam("account_id"),
        shares.c.asked_at > bindparam("since"),
        func.iif(shares.c.round == bindparam("round"), shares.c.steps, 0) < bindparam("steps"),
    ).limit(1)
)
_NEW_SHARE = Prepared(insert(shares).prefix_with("OR REPLACE"))


@dataclass(frozen=True, slots=True)
class Offer:
    view: StudyView
    unit: Row[Any]
    target: int
    expected_seconds: float | None


@dataclass(slots=True)
class Scheduler:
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
        # Whole rounds wait for what only a trusted slot can do. A copy is the last resort.
        sources = [("waiting", False)] if caller.trusted else []
        if caller.learning_slots is None or self.slot < caller.learning_slots:
            sources += [("waiting", True), ("running", True)]
        for state, shared in sources:
            for view in studies:
                if offer := self._offer(view, state, shared):
                    return offer
        if caller.trusted:
            return Idle(reason=next(iter(self._reasons), None))
        for view in studies:
            if view.row.phase != "learn" and not self._why_ineligible(view, "learn"):
                self._note_share(view, 0)  # Or whoever asks first would take the next round.
        reason = " ".join(dict.fromkeys(self._reasons[:3])) if studies else "No study is running."
        wait = min(map(_wait, studies), default=_WAIT_FOR_A_STUDY)
        return Idle(reason=reason or None, wait_seconds=wait)

    def _offer(self, view: StudyView, state: str, shared: bool) -> Offer | None:
        hurries = schedule_of(view.row, view.settings).copies_and_slices
        if (state == "running" and not hurries) or not (unit := self._unit(view, state, shared)):
            return None
        steps, agents = unit.target_env_steps - unit.start_env_steps, unit.task.get("agents", ())
        usual = view.measures.of(unit.kind).steps_per_second
        own = host_store.speed(self.connection, view.row.id, self.host.id, unit.kind)
        if shared and agents and hurries:
            steps = slice_steps(view.settings, len(agents), steps, own, usual)
        if not self.caller.trusted:
            waits = self._waits_for_trial(view, unit.kind)
            if agents:
                share = _SHARE.first(self.connection, **self._share_key(view))
                had = share.steps if share and share.round == view.row.round else 0
                waits = waits or self._has_its_share(view, had, steps)
                self._note_share(view, had if waits else had + steps)
            if waits:
                return None
        expected = steps / speed if (speed := own or usual) and steps else None
        return Offer(view, unit, unit.start_env_steps + steps, expected)

    def _unit(self, view: StudyView, state: str, shared: bool) -> Row[Any] | None:
        own, marks = {attempt.unit_id for attempt in self.held}, shunning_marks(self.host)
        wanted = {"study_id": view.row.id, "state": state, "shared": shared, "now": self.now}
        for most in (1, _CANDIDATES):  # The first nearly always does.
            found = _READY.all(self.connection, **wanted, most=most)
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

    def _waits_for_trial(self, view: StudyView, kind: str) -> bool:
        """A study that is broken should waste the time of a few hosts, not of all."""
        if view.measures.of(kind).results >= TRIAL_RESULTS:
            return False
        wanted = {"study_id": view.row.id, "now": self.now}
        trying = _HOSTS_ON_TRIAL.all(self.connection, **wanted)
        return len(trying) >= TRIAL_HOSTS and (self.host.id,) not in trying

    def _has_its_share(self, view: StudyView, had: int, steps: int) -> bool:
        """The account with the least always gets more, so that a round cannot be stuck."""
        if not had or had + steps <= view.row.round_steps / 2:
            return False
        since = self.now - max(_SHORTEST_DEMAND, 3 * _wait(view))
        wanted = {"since": since, "round": view.row.round, "steps": had} | self._share_key(view)
        return _OTHER_WITH_LESS.first(self.connection, **wanted) is not None

    def _note_share(self, view: StudyView, steps: int) -> None:
        news = {"round": view.row.round, "steps": steps}
        _NEW_SHARE.run(self.connection, **self._share_key(view), **news, asked_at=self.now)

    def _share_key(self, view: StudyView) -> dict[str, Any]:
        return {"study_id": view.row.id, "account_id": self.caller.account}


def shunning_marks(host: HostRow) -> tuple[str, str]:
    return f"host {host.id}", f"account {host.account_id}"


def _wait(view: StudyView) -> float:
    """An idle host asks again after a small part of a unit's length."""
    settings, speed = view.settings, view.measures.of("learn").steps_per_second
    population = settings.population
    steps = settings.env_steps / population.generations * population.group_size / population.size
    seconds = min(steps / speed, settings.slice_seconds) if speed else population.size / 10
    return min(max(_WAIT_SHARE * seconds, _SHORTEST_WAIT), _LONGEST_WAIT)

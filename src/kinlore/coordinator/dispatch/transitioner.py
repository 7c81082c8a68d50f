"""How an attempt ends without a result, and what that means for its unit and its host."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, Row, bindparam, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.errors import printable
from kinlore.config.settings import Settings
from kinlore.coordinator.dispatch.scheduler import shunning_marks
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.schedules.registry import advance
from kinlore.coordinator.store import accounts, host_store, problems
from kinlore.coordinator.store.host_store import HostRow
from kinlore.coordinator.store.schema import attempts, evidence, hosts, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.causes import ENV_DIFFERS
from kinlore.units.conf import UnitConf
from kinlore.units.kinds import KINDS
from kinlore.units.protocol import MAX_LOG_CHARACTERS, NO_EVIDENCE, Evidence, Failure

LATE_SECONDS = 7 * 24 * 3600
MOST_FAILURES, MOST_ALIKE = 8, 3
_SHUNNING_SECONDS = 5.0  # It doubles with each failure of the same unit.
_FAILURES_BEFORE_REST, _FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 3, 5.0, 3600.0
_LOG_KEPT_OF_A_SUCCESS = 1000
_ABORTED = Failure.of("interrupted", "The unit was no longer wanted from this host.")

_ATTEMPT = select(attempts).where(attempts.c.id == bindparam("id"))
_UNIT = select(units).where(units.c.id == bindparam("id"))
_UPDATE_ATTEMPT = attempts.update().where(attempts.c.id == bindparam("attempt_id"))
_UPDATE_UNIT = units.update().where(units.c.id == bindparam("unit_id"))
_KEEP_EVIDENCE = insert(evidence).prefix_with("OR REPLACE")


@dataclass(frozen=True)
class Attempt:
    """An attempt and what it belongs to, as they stood when it was loaded."""

    row: Row[Any]
    unit: Row[Any]
    study: Study
    view: StudyView
    conf: UnitConf
    host: HostRow | None  # None if it is older than the table of hosts.

    @classmethod
    def load(cls, workspace: Workspace, connection: Connection, attempt: int) -> Self:
        row = connection.execute(_ATTEMPT, {"id": attempt}).one()
        unit = connection.execute(_UNIT, {"id": row.unit_id}).one()
        study = Study.by_id(workspace, connection, unit.study_id)
        host = host_store.by_id(connection, row.host_id)
        view, trusted = StudyView.of(connection, study.id), not (host and host.account_id)
        conf = view.conf(connection, unit, trusted=trusted)
        return cls(row, unit, study, view, conf, host)

    @property
    def account(self) -> int | None:
        return self.host.account_id if self.host else None

    @property
    def may_still_end(self) -> bool:
        return may_still_end(self.row, self.study.workspace.clock())

    def update(self, **values: Any) -> None:
        self.study.connection.execute(_UPDATE_ATTEMPT, values | {"attempt_id": self.row.id})

    def update_unit(self, **values: Any) -> None:
        self.study.connection.execute(_UPDATE_UNIT, values | {"unit_id": self.unit.id})

    def keep(self, record: Evidence, *, succeeded: bool = False) -> None:
        if record is NO_EVIDENCE:
            return
        log = printable(record.log[-_LOG_KEPT_OF_A_SUCCESS:] if succeeded else record.log, "\n\t")
        kept = record.model_dump(mode="json", exclude_defaults=True) | {"log": log}
        self.study.connection.execute(_KEEP_EVIDENCE, {"attempt_id": self.row.id, "record": kept})

    def note_speed(self, steps: int) -> float | None:
        """By the coordinator's clock, since a host may claim any time."""
        seconds = self.study.workspace.clock() - self.row.started_at
        if not (self.host and steps and seconds > 0):
            return None
        key = (self.study.id, self.host.id, self.unit.kind)
        host_store.note_speed(self.study.connection, *key, steps / seconds)
        return steps / seconds

    def note_peak(self, record: Evidence) -> None:
        if record.peak_resident and self.host:
            kind, measures = self.unit.kind, self.study.measures
            witness = shunning_marks(self.host)[self.account is not None]
            measure = measures.of(kind)
            if not measure.peaks and self.account is not None and self._has_other_accounts():
                # It then takes a second account to raise the needs, and so to turn hosts away.
                measure = measure.with_peak("the estimate", NO_EVIDENCE)
            measure = measure.with_peak(witness, record)
            self.study.update(measures=measures.having(kind, measure).plain())

    def _has_other_accounts(self) -> bool:
        others = select(hosts.c.id).where(hosts.c.account_id != self.account).limit(1)
        return self.study.connection.scalar(others) is not None


def may_still_end(attempt: Row[Any], now: float) -> bool:
    return attempt.state == "running" or (attempt.deadline or 0) > now


def patience(settings: Settings) -> float:
    """A worker gets the time to report a hang itself."""
    return max(settings.lease_seconds, 2 * settings.stall_seconds)


def end(attempt: Attempt, failure: Failure, *, open_until: float | None = None) -> None:
    """Record the ending, and queue the unit again unless another attempt is running it."""
    connection = attempt.study.connection
    attempt.update(
        state="interrupted" if failure.blame == "none" else "failed",
        ended_at=attempt.study.workspace.clock(),
        deadline=open_until,
        **failure.plain(),
    )
    running = select(attempts.c.id).filter_by(unit_id=attempt.unit.id, state="running")
    if attempt.unit.state == "running" and connection.execute(running).first() is None:
        attempt.update_unit(state="waiting", copy_at=0)


def abort(attempt: Attempt) -> None:
    """A result that is already on its way will still be taken."""
    late = attempt.study.workspace.clock() + patience(attempt.view.settings)
    if attempt.unit.state == "done":  # A copy outran it, so its next slice should be shorter.
        attempt.note_speed(attempt.row.env_steps)
    end(attempt, _ABORTED, open_until=None if attempt.account is None else late)


def end_all(
    workspace: Workspace, connection: Connection, which: ColumnElement[bool],
    why: Failure = _ABORTED,
) -> None:  # fmt: skip
    """End the attempts that a condition on them, their units or their hosts picks."""
    query = select(attempts.c.id).join(units).outerjoin(hosts, hosts.c.id == attempts.c.host_id)
    for attempt in connection.scalars(query.where(attempts.c.state == "running", which)).all():
        end(Attempt.load(workspace, connection, attempt), why)


def expire(attempt: Attempt) -> None:
    now, seconds = attempt.study.workspace.clock(), patience(attempt.view.settings)
    if now - (attempt.row.heard_at or 0) >= seconds / 2:
        silence = Failure.of("interrupted", "The host fell silent, and its lease ran out.")
        end(attempt, silence, open_until=now + LATE_SECONDS)
        return
    message = "The host kept reporting, but made too little progress to keep its lease."
    stall = Failure(blame="host", cause="stalled", message=message)
    end(attempt, stall, open_until=now + LATE_SECONDS)
    _count_failure(attempt, stall)


def fail(attempt: Attempt, failure: Failure, record: Evidence) -> None:
    if not attempt.may_still_end:
        return
    if attempt.row.state != "running" and failure.cause != "false_result":  # It is on record.
        attempt.keep(record)
        attempt.update(deadline=None)
        return
    if attempt.account is not None:  # An untrusted host names the cause, but not who is to blame.
        message = printable(failure.message[-MAX_LOG_CHARACTERS:], "\n\t")
        failure = Failure.of(failure.cause, message)
    attempt.keep(record)
    if failure.cause == ENV_DIFFERS:
        _note_other_copy(attempt, failure.message)
    if failure.cause in ("out_of_memory", "disk_full"):
        attempt.note_peak(record)
    end(attempt, failure)
    attempt.study.count_time()
    if failure.blame != "none":
        _count_failure(attempt, failure)


def refuse(attempt: Attempt, why: str, record: Evidence) -> Failure:
    """End an attempt of an untrusted host's whose result is false or broken."""
    failure = Failure.of("false_result", why)
    fail(attempt, failure, record)
    if attempt.account is not None:
        study = attempt.study
        what = f"attempt {attempt.row.id}. {why}"
        if accounts.strike(study.connection, attempt.account, what, study.workspace.clock()):
            end_all(study.workspace, study.connection, hosts.c.account_id == attempt.account)
    return failure


def _note_other_copy(attempt: Attempt, message: str) -> None:
    study = attempt.study
    if attempt.account is not None and attempt.host:
        problems.note_differing_host(study, attempt.host, message)
    elif study.row.state == "running" and attempt.row.started_at >= study.row.started_at:
        study.update(state="failed", error=f"{problems.EDITED} {message}")


def _count_failure(attempt: Attempt, failure: Failure) -> None:
    study, host, now = attempt.study, attempt.host, attempt.study.workspace.clock()
    if host is None:
        return
    in_a_row = host.failures_in_a_row + 1
    rests = attempt.account is not None and in_a_row >= _FAILURES_BEFORE_REST
    rest = _FIRST_REST_SECONDS * 2 ** min(in_a_row - _FAILURES_BEFORE_REST, 20)
    host_store.update(
        study.connection, host.id, failed=host.failed + 1, failures_in_a_row=in_a_row,
        rests_until=now + min(rest, _LONGEST_REST_SECONDS) if rests else 0,
    )  # fmt: skip
    if attempt.unit.state not in ("waiting", "running"):
        return
    failures = study.connection.execute(
        select(attempts.c.cause, attempts.c.host_id, hosts.c.account_id)
        .join(hosts, hosts.c.id == attempts.c.host_id)
        .where(attempts.c.unit_id == attempt.unit.id, attempts.c.state == "failed")
        .where(attempts.c.started_at >= study.row.started_at)
    ).all()
    witnesses: defaultdict[str, set[int]] = defaultdict(set)
    for each in failures:
        witnesses[each.cause].add(each.account_id)
    on_this_host = sum(each.host_id == host.id for each in failures)
    hopeless = len(failures) >= MOST_FAILURES or len(witnesses[failure.cause]) >= MOST_ALIKE
    if attempt.account is None:
        hopeless |= failure.blame != "host" or on_this_host >= MOST_ALIKE
    if hopeless:
        _give_up(attempt, failure, len(failures))
    elif attempt.account or host.identity not in (host_store.LOCAL, host_store.LOCAL_MODELS):
        of_account = sum(each.account_id == attempt.account for each in failures)
        marks = shunning_marks(host)[: 2 if attempt.account and of_account > 1 else 1]
        until = now + _SHUNNING_SECONDS * 2 ** (len(failures) - 1)
        attempt.update_unit(shunned=(attempt.unit.shunned or {}) | dict.fromkeys(marks, until))


def _give_up(attempt: Attempt, failure: Failure, failures: int) -> None:
    study, unit = attempt.study, attempt.unit
    # Untrusted claims must not fail a study by way of their verifier, nor one model the rest.
    fails_study = KINDS[unit.kind].fails_study
    replays_claims = unit.kind == "verify" or unit.claimed_by is not None
    stops_alone = not fails_study or (study.row.served and replays_claims)
    if attempt.account is None and not stops_alone:
        attempt.update_unit(state="failed")
        if study.row.state == "running":
            study.update(state="failed", error=failure.message)
        return
    attempt.update_unit(state="stopped")
    if not fails_study:  # Its own line in the status says so.
        advance(study)
        return
    outcome = ", and its agents start again from the best" if unit.kind == "learn" else ""
    study.notify(
        f"stopped {unit.kind}: {failure.cause}",
        f"A {unit.kind} unit of generation {unit.generation} was stopped after {failures} failed "
        f"attempts{outcome}. The last cause was {failure.cause}: see 'kinlore explain "
        f"{attempt.row.id}'. Later units that fail in this way are only counted.",
    )
    advance(study)

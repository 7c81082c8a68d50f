"""The coordinator's side of the worker protocol. Each call is one transaction."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from kinlore.base.errors import WorkError
from kinlore.base.sizes import size
from kinlore.coordinator.dispatch import assimilator, transitioner
from kinlore.coordinator.dispatch.scheduler import Offer, Scheduler
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.dispatch.transitioner import Attempt
from kinlore.coordinator.schedules.registry import advance, go_on_after_loss
from kinlore.coordinator.store import host_store, unit_store
from kinlore.coordinator.store.blobs import LostBlob
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.host_store import Caller, HostRow, OverLimit
from kinlore.coordinator.store.maintenance import drop_unused_blobs
from kinlore.coordinator.store.schema import attempts, studies, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.kinds import read_task
from kinlore.units.kinds.base import Manifest
from kinlore.units.protocol import (
    INPUT_LOST,
    INTERRUPTED,
    NO_EVIDENCE,
    Evidence,
    Failure,
    Idle,
    Lease,
    Profile,
)

_BARRED_WAIT = 30.0
_SEEN_SECONDS = 10.0  # When a host was last seen is kept to about this.
_REPORTS_PER_LEASE, _SHORTEST_REPORT_GAP, _LONGEST_REPORT_GAP = 20, 1.0, 30.0
# An attempt is overdue after this many times its expected length, and so many seconds more.
_OVERDUE_FACTOR, _OVERDUE_SECONDS, _UNTIMED_OVERDUE_SECONDS = 1.5, 10.0, 30.0
_LONGEST_LEASE_FACTOR = 20
# For a host that reports no progress.
_SILENT_FACTOR, _SILENT_LEASE_SECONDS, _SILENT_START_SECONDS = 24, 6 * 3600.0, 60.0
_ATTEMPTS_PER_CLEAN_UP, _MOST_DROPPED = 50, 1000
_NOT_ITS_OWN = Failure.of("interrupted", "This host has no such attempt.")

_WITH_UNIT = select(attempts, units.c.study_id, units.c.state.label("unit_state")).join(units)
_HELD = Prepared(
    _WITH_UNIT.where(attempts.c.host_id == bindparam("host_id"), attempts.c.state == "running")
)
_OWN = Prepared(
    _WITH_UNIT.where(attempts.c.id == bindparam("id"), attempts.c.host_id == bindparam("host_id"))
)
_ADD_ATTEMPT = Prepared(attempts.insert())
_UPDATE_ATTEMPT = Prepared(attempts.update().where(attempts.c.id == bindparam("attempt_id")))
_UPDATE_UNIT = Prepared(units.update().where(units.c.id == bindparam("unit_id")))
_LEND = Prepared(
    studies.update()
    .where(studies.c.id == bindparam("study_id"))
    .values(lent_seconds=studies.c.lent_seconds + bindparam("lent"))
)


class TooLarge(WorkError):
    pass


class WorkspaceCoordinator:
    """The workspace as one host sees it: another host's attempts do not exist."""

    def __init__(self, workspace: Workspace, caller: Caller) -> None:
        self._workspace, self._caller = workspace, caller
        self._database, self._clock = workspace.database, workspace.clock

    def register(self, profile: Profile) -> None:
        with self._database.writing() as connection:
            host = host_store.register(connection, self._caller, profile, self._clock())
            # An untrusted host keeps its leases, so that it can go on from its own checkpoints.
            for row in self._held(connection, host):
                if self._caller.trusted or row.slot >= profile.slots:
                    transitioner.end(Attempt.load(self._workspace, connection, row.id), INTERRUPTED)

    def part_from(self, identity: str, own_attempts: Sequence[int]) -> str:
        """Take this worker's attempts from a host whose identity it shared. Return the news."""
        with self._database.writing() as connection:
            host = self._host(connection)
            other = host_store.find(connection, replace(self._caller, identity=identity))
            if other.banned:
                host_store.update(connection, host.id, banned=True)
            moved = attempts.update().filter_by(host_id=other.id, state="running")
            connection.execute(moved.where(attempts.c.id.in_(own_attempts)).values(host_id=host.id))
            news = (
                f"Two workers used the identity of host {other.id}, as happens when a disk or a "
                f"work folder is copied. One of them is host {host.id} now."
            )
            for view in StudyView.of_running(connection):
                if view.row.served:
                    Study.by_id(self._workspace, connection, view.row.id).notify("copy", news)
        return news

    def claim(self, slot: int) -> Lease | Idle:
        with self._database.writing(durably=False) as connection:
            host, now = self._host(connection), self._clock()
            if slot >= host_store.read_profile(host.profile).slots and not self._caller.trusted:
                raise OverLimit(f"This host has registered no slot {slot}.")
            if reason := host_store.why_barred(host, now):
                return Idle(reason=reason, wait_seconds=_BARRED_WAIT)
            held = self._held(connection, host)
            if row := next((row for row in held if row.slot == slot), None):
                unit = unit_store.by_id(connection, row.unit_id)
                view = StudyView.of(connection, row.study_id)
                if _is_wanted(view, row):
                    offer = Offer(view, unit, row.expected_seconds)
                    return self._lease(connection, row.id, offer, row.deadline)
                transitioner.abort(Attempt.load(self._workspace, connection, row.id))
                held = [other for other in held if other is not row]
            if host.rests_until > now:
                reason = f"This host's last {host.failures_in_a_row} attempts failed, so it rests."
                return Idle(reason=reason, wait_seconds=min(host.rests_until - now, _BARRED_WAIT))
            chosen = Scheduler(
                self._workspace, connection, self._caller, host, slot, held, now
            ).choose()
            if isinstance(chosen, Idle):
                return chosen
            deadline = self._deadline(chosen.view, now, chosen.expected_seconds)
            attempt = self._begin(connection, host, slot, chosen, deadline)
            return self._lease(connection, attempt, chosen, deadline)

    def progress(self, attempt: int, env_steps: int | None) -> bool:
        """A host that cannot say how far it is may ask with None."""
        with self._database.writing(durably=False) as connection:
            host, now = self._host(connection), self._clock()
            if (row := _own(connection, host, attempt)) is None:
                return False
            view = StudyView.of(connection, row.study_id)
            wanted = _is_wanted(view, row) and not host_store.why_barred(host, now)
            if row.state != "running":  # If its lease only ran out, a late result is of use.
                return wanted and transitioner.may_still_end(row, now)
            if not wanted:
                transitioner.abort(Attempt.load(self._workspace, connection, attempt))
                return False
            if env_steps is None:
                return True
            news: dict[str, Any] = {"attempt_id": attempt, "heard_at": now}
            if env_steps > row.env_steps:
                news |= {"env_steps": min(env_steps, row.target_env_steps)}
                news |= {"deadline": self._deadline(view, row.started_at, row.expected_seconds)}
                if row.expected_seconds is None and row.unit_state == "running":
                    later = {"unit_id": row.unit_id, "copy_at": now + _UNTIMED_OVERDUE_SECONDS}
                    _UPDATE_UNIT.run(connection, **later)
            _UPDATE_ATTEMPT.run(connection, **news)
            if view.row.served:
                return True
            study = Study.by_id(self._workspace, connection, row.study_id)
            study.count_time()
            if study.is_out_of_time:
                advance(study)
            return study.row.state == "running"

    def submit(
        self, attempt: int, manifest: Manifest, evidence: Evidence = NO_EVIDENCE
    ) -> Failure | None:
        with self._database.reading() as connection:
            own = self._load(connection, attempt)
        checked = own and assimilator.check(own, manifest)  # No other call waits for this.
        with self._database.writing() as connection:
            if not checked or (own := self._load(connection, attempt)) is None:
                return _NOT_ITS_OWN
            generation = own.study.row.generation
            refusal = assimilator.take(own, manifest, checked, evidence)
        self._tidy(own, generation)
        return refusal

    def fail(self, attempt: int, failure: Failure, evidence: Evidence = NO_EVIDENCE) -> None:
        with self._database.writing() as connection:
            if (own := self._load(connection, attempt)) is None:
                return
            generation = own.study.row.generation
            transitioner.fail(own, failure, evidence)
        self._tidy(own, generation)

    def get_blob(self, attempt: int, blob: str) -> bytes:
        with self._database.reading() as connection:
            row = self._unended(connection, attempt)
            unit = row and unit_store.by_id(connection, row.unit_id)
        if row is None or unit is None or blob not in read_task(unit.task).inputs():
            raise WorkError("The attempt is over, or has no such input.", "interrupted")
        with contextlib.suppress(LostBlob):
            return self._workspace.blobs(row.study_id).get(blob)
        with self._database.writing() as connection:
            go_on_after_loss(Study.by_id(self._workspace, connection, row.study_id))
            if (own := self._load(connection, attempt)) and own.may_still_end:
                with contextlib.suppress(LostBlob):
                    return own.study.blobs.get(blob)
                transitioner.end(own, INPUT_LOST)
        raise WorkError(INPUT_LOST.message, INPUT_LOST.cause)

    def put_blob(self, attempt: int, data: bytes) -> None:
        if self.wants_blob(attempt, len(data)):
            self._workspace.uploads(attempt).put(data, sync=False)

    def wants_blob(self, attempt: int, length: int, blob: str | None = None) -> bool:
        """Say, before it is read, whether a file is of use. Too large a one ends the attempt."""
        if self._caller.trusted:
            with self._database.reading() as connection:
                return self._unended(connection, attempt) is not None
        uploads = self._workspace.uploads(attempt)
        if not (most := self.most_uploaded(attempt)):
            return False
        # Each file counts for a block at least, or a host could send millions of tiny ones.
        if length + uploads.size(without=blob, least_each=2**16) <= most:
            return True
        message = f"Its files come to more than the {size(most)} that this unit can make."
        with self._database.writing() as connection:
            if (own := self._load(connection, attempt)) and own.may_still_end:
                transitioner.refuse(own, message, NO_EVIDENCE)
        uploads.remove()
        raise TooLarge(message, "false_result")

    def most_uploaded(self, attempt: int) -> int:
        """Return how many bytes the attempt's files may have, which is 0 once it is over."""
        with self._database.reading() as connection:
            own = self._load(connection, attempt)
        if not (own and own.may_still_end):
            return 0
        return own.conf.task.most_bytes(own.conf, own.view.measures.network_bytes)

    def leases(self) -> dict[int, tuple[int, float | None]]:
        """Return each busy slot's attempt, and its expected seconds."""
        with self._database.writing(durably=False) as connection:
            held = self._held(connection, self._host(connection))
        return {row.slot: (row.id, row.expected_seconds) for row in held}

    def _host(self, connection: Connection) -> HostRow:
        host, now = host_store.find(connection, self._caller), self._clock()
        if now - host.seen_at >= _SEEN_SECONDS:
            host_store.update(connection, host.id, seen_at=now)
        return host

    def _held(self, connection: Connection, host: HostRow) -> Sequence[Row[Any]]:
        rows, own = _HELD.all(connection, host_id=host.id), self._caller.studies
        return rows if own is None else [row for row in rows if row.study_id in own]

    def _unended(self, connection: Connection, attempt: int) -> Row[Any] | None:
        row = _own(connection, host_store.find(connection, self._caller), attempt)
        return row if row and transitioner.may_still_end(row, self._clock()) else None

    def _load(self, connection: Connection, attempt: int) -> Attempt | None:
        row = _own(connection, host_store.find(connection, self._caller), attempt)
        return Attempt.load(self._workspace, connection, attempt) if row else None

    def _begin(
        self, connection: Connection, host: HostRow, slot: int, offer: Offer, deadline: float | None
    ) -> int:
        unit, now, expected = offer.unit, self._clock(), offer.expected_seconds
        overdue = _OVERDUE_FACTOR * expected + _OVERDUE_SECONDS if expected else None
        copy_at = now + (overdue or _UNTIMED_OVERDUE_SECONDS)
        copy_at += 0 if self._caller.reports else _SILENT_START_SECONDS
        leased = {"unit_id": unit.id, "state": "running", "copy_at": copy_at}
        _UPDATE_UNIT.run(connection, **leased)
        _LEND.run(connection, study_id=unit.study_id, lent=expected or 1.0)
        needs = offer.view.needs_of(unit)
        attempt = {
            "unit_id": unit.id,
            "host": host_store.read_profile(host.profile).name,
            "host_id": host.id,
            "slot": slot,
            "state": "running",
            "started_at": now,
            "env_steps": 0,
            "target_env_steps": unit.target_env_steps,
            "expected_seconds": expected,
            "deadline": deadline,
            "memory": needs.memory,
            "disk": needs.disk,
        }
        return _ADD_ATTEMPT.run(connection, **attempt).lastrowid or 0

    def _deadline(self, view: StudyView, started_at: float, expected: float | None) -> float | None:
        """Progress moves it on, but not for ever. A trusted slot's worker watches it instead."""
        if self._caller.trusted:
            return None
        settings = view.settings
        patience = transitioner.patience(settings)
        if not self._caller.reports:  # Its owner may use it, or turn it off, for much of the time.
            return started_at + max(
                _SILENT_FACTOR * (expected or settings.slice_seconds), _SILENT_LEASE_SECONDS
            )
        longest = _LONGEST_LEASE_FACTOR * max(expected or settings.slice_seconds, patience)
        return min(self._clock() + patience, started_at + longest)

    def _lease(
        self, connection: Connection, attempt: int, offer: Offer, deadline: float | None
    ) -> Lease:
        view, trusted = offer.view, self._caller.trusted
        span = 0 if trusted else min(offer.expected_seconds or 0, view.settings.lease_seconds * 5)
        return Lease(
            attempt=attempt,
            unit=offer.unit.id,
            conf=view.conf(connection, offer.unit, trusted=trusted),
            expected_seconds=offer.expected_seconds,
            deadline=deadline,
            progress_seconds=min(
                max(span / _REPORTS_PER_LEASE, _SHORTEST_REPORT_GAP), _LONGEST_REPORT_GAP
            ),
        )

    def _tidy(self, attempt: Attempt, generation_before: int) -> None:
        self._workspace.uploads(attempt.row.id).remove()
        study = attempt.study
        goes_on = study.row.served and study.row.state != "done"
        is_due = goes_on and attempt.row.id % _ATTEMPTS_PER_CLEAN_UP == 0
        if is_due or study.row.generation > generation_before or study.row.state == "done":
            drop_unused_blobs(self._workspace, study.id, _MOST_DROPPED if goes_on else None)
        if study.row.generation > generation_before:
            self._workspace.on_generation(study.id)


def _own(connection: Connection, host: HostRow, attempt: int) -> Row[Any] | None:
    return _OWN.first(connection, id=attempt, host_id=host.id)


def _is_wanted(view: StudyView, attempt: Row[Any]) -> bool:
    is_dropped = attempt.unit_state == "missed" and view.settings.designs
    return view.row.state == "running" and attempt.unit_state != "done" and not is_dropped

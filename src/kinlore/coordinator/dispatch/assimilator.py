"""Take an attempt's result: check it, store it, count it, and grant its credit once."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from kinlore.base.errors import WorkError
from kinlore.coordinator.dispatch import transitioner
from kinlore.coordinator.dispatch.transitioner import Attempt
from kinlore.coordinator.schedules.registry import advance, go_on_after_loss, schedule_of
from kinlore.coordinator.store import accounts, host_store
from kinlore.coordinator.store.blobs import LostBlob
from kinlore.coordinator.store.schema import TAKEN, hosts
from kinlore.coordinator.trust import audits
from kinlore.coordinator.trust.validator import check_trusted, validate
from kinlore.units.kinds.audit import AuditResult
from kinlore.units.kinds.base import Manifest
from kinlore.units.protocol import INPUT_LOST, Evidence, Failure, Unreachable


class Checked(NamedTuple):
    kept: Manifest | None = None
    files: Collection[bytes] = ()
    error: Exception | None = None


def check(attempt: Attempt, manifest: Manifest) -> Checked:
    """Validate a result and write its files. It uses no transaction."""
    study = attempt.study
    if not attempt.may_still_end:
        return Checked()
    try:
        files = _uploaded(attempt, manifest)
        if attempt.account is None:
            check_trusted(attempt.conf, manifest, files, study.blobs)
        else:
            seconds = study.workspace.clock() - attempt.row.started_at
            manifest, files = validate(attempt.conf, manifest, files, study.blobs, seconds)
    except (WorkError, Unreachable) as error:
        return Checked(error=error)
    for data in files.values():
        study.blobs.put(data)
    return Checked(manifest, files.values())


def take(attempt: Attempt, sent: Manifest, checked: Checked, evidence: Evidence) -> Failure | None:
    """Return the reason for refusing the result, if there is one."""
    row, study, host = attempt.row, attempt.study, attempt.host
    if not attempt.may_still_end:
        ended = row.state != "done"
        return Failure(blame=row.blame, cause=row.cause, message=row.message) if ended else None
    now = study.workspace.clock()
    if host and (barred := host_store.why_barred(host, now)):
        transitioner.end(attempt, refusal := Failure.of("interrupted", barred))
        return refusal
    manifest, files, error = checked
    if isinstance(error, LostBlob):  # One of the inputs that it is checked against.
        go_on_after_loss(study)
        attempt = Attempt.load(study.workspace, study.connection, row.id)
        if not any(map(study.blobs.fault, attempt.conf.task.inputs())):
            return take(attempt, sent, check(attempt, sent), evidence)
        transitioner.end(attempt, INPUT_LOST)
        return INPUT_LOST
    if isinstance(error, Unreachable):
        raise error
    if isinstance(error, WorkError):
        if error.cause == "false_result":
            return transitioner.refuse(attempt, str(error), evidence)
        refusal = Failure(blame="unit", cause=error.cause, message=str(error))
        transitioner.fail(attempt, refusal, evidence)
        return refusal
    if manifest is None:  # Its lease had ended, and has been given back since.
        return take(attempt, sent, check(attempt, sent), evidence)
    if not all((study.blobs.path / blob).exists() for blob in manifest.files.values()):
        for data in files:  # No row named them, so a clean-up has taken them meanwhile.
            study.blobs.put(data)
    _grant_credit(attempt, manifest, evidence)
    if attempt.unit.state in ("waiting", "running"):
        _complete_unit(attempt, manifest)
    else:
        study.update(late_steps=study.row.late_steps + manifest.env_steps)
        if study.row.state in ("running", "paused"):
            schedule_of(study.row, study.settings).take_late(study, attempt.unit, manifest, row.id)
    if attempt.account is not None:
        audits.plan_audit(study, row.id, attempt.conf, manifest)
    advance(study)
    return None


def _uploaded(attempt: Attempt, manifest: Manifest) -> dict[str, bytes]:
    uploads = attempt.study.workspace.uploads(attempt.row.id)
    try:
        by_blob = {blob: uploads.get(blob) for blob in set(manifest.files.values())}
    except WorkError:  # They are not synced, so a power cut may have taken them.
        raise Unreachable("The result names a file that has not arrived.") from None
    return {name: by_blob[blob] for name, blob in manifest.files.items()}


def _grant_credit(attempt: Attempt, manifest: Manifest, evidence: Evidence) -> None:
    study, kind, host, steps = attempt.study, attempt.unit.kind, attempt.host, manifest.env_steps
    conf, now, credit = attempt.conf, study.workspace.clock(), 0.0
    if attempt.account is not None:
        credit = conf.task.credit(conf.settings, steps, study.measures.network_bytes)
        accounts.forgive_a_little(study.connection, attempt.account)
    attempt.update(
        state="done", ended_at=now, env_steps=steps, credit=credit,
        deadline=None, blame=None, cause=None, message=None,
    )  # fmt: skip
    attempt.keep(evidence, succeeded=True)
    if host:
        totals = {"done": host.done + 1, "credit": host.credit + credit, "failures_in_a_row": 0}
        totals |= {"recent_credit": host_store.recent_credit(host, now, credit), "credited_at": now}
        host_store.update(study.connection, host.id, **totals)
    # The survey and the founder are too unlike the rest of their kinds to measure them.
    if study.row.phase != "survey":
        attempt.note_peak(evidence)
        if rate := attempt.note_speed(steps):
            measure = study.measures.of(kind).with_result(rate)
            study.update(measures=study.measures.having(kind, measure).plain())


def _complete_unit(attempt: Attempt, manifest: Manifest) -> None:
    study, unit = attempt.study, attempt.unit
    attempt.update_unit(state="done", manifest=manifest.plain(), done_by=attempt.row.id)
    if isinstance(manifest, AuditResult):  # It is no part of any schedule.
        attempt.update_unit(round=TAKEN)
        if barred := audits.take_audit(study, unit, manifest):
            transitioner.end_all(study.workspace, study.connection, hosts.c.account_id == barred)
    study.count_time()
    spent = study.row.time_spent
    phases = Counter[str](spent.get(unit.kind))
    phases.update(manifest.phases)
    study.update(
        env_steps=study.row.env_steps + manifest.env_steps,
        scout_steps=study.row.scout_steps + manifest.env_steps * (unit.kind == "scout"),
        replay_steps=study.row.replay_steps + manifest.replay_steps,
        eval_steps=study.row.eval_steps + manifest.eval_steps,
        time_spent=spent | {unit.kind: {name: round(part, 4) for name, part in phases.items()}},
        device=manifest.device if manifest.device and manifest.env_steps else study.row.device,
    )
    if manifest.device_remark:
        study.notify("device", manifest.device_remark)

"""Why an attempt, or whatever wrote a log, failed."""

from pathlib import Path

from sqlalchemy import select

from kinlore.api.agent_file import open_study
from kinlore.base.errors import InputError
from kinlore.base.text import read_text
from kinlore.config.record import Record
from kinlore.coordinator.store.schema import attempts, evidence, studies, units
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Evidence
from kinlore.worker.log_patterns import find_cause

_MAX_LOG_BYTES = 64 * 2**20
_CHARACTERS_SEARCHED = 500_000  # At the log's end.


class Explanation(Record):
    cause: str
    blame: str
    advice: str
    evidence: str | None
    attempt: int | None = None
    study: str | None = None
    host: str | None = None
    record: Evidence | None = None  # Its exit status, the end of its log, and what it used.


def explain_log(path: Path) -> Explanation:
    log = read_text(path, _MAX_LOG_BYTES, lossy=True)
    cause, line = find_cause(log[-_CHARACTERS_SEARCHED:])
    return Explanation(cause=cause, evidence=line, **CAUSES[cause]._asdict())


def explain_attempt(workspace: Path, study_name: str | None, attempt: int | None) -> Explanation:
    """Without a number, explain the study's latest failed attempt."""
    with open_study(workspace, study_name) as study:
        query = (
            select(attempts, studies.c.name, evidence.c.record)
            .select_from(attempts.join(units).join(studies).outerjoin(evidence))
            .order_by(attempts.c.id.desc())
        )
        if attempt is None:
            query = query.where(units.c.study_id == study.id, attempts.c.state == "failed")
            missing = f"No attempt of the study '{study.name}' has failed."
        else:
            query = query.where(attempts.c.id == attempt)
            missing = f"There is no attempt {attempt} in {workspace}."
        if (row := study.connection.execute(query).first()) is None:
            raise InputError(missing)
    if row.cause is None:
        raise InputError(f"The attempt {row.id} has not failed: it is {row.state}.")
    return Explanation(
        cause=row.cause,
        blame="unknown" if row.cause == "unknown" else row.blame,
        advice=CAUSES[row.cause].advice,
        evidence=row.message,
        attempt=row.id,
        study=row.name,
        host=row.host if row.host_id is None else f"{row.host} (host {row.host_id})",
        record=row.record,
    )

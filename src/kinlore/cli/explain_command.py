"""`explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kinlore.base.errors import InputError, printable
from kinlore.base.sizes import size
from kinlore.base.tables import table
from kinlore.cli.options import DEFAULT_WORKSPACE, AsJson, StudyName, WorkspaceDir
from kinlore.cli.output import emit

if TYPE_CHECKING:
    from kinlore.units.protocol import Evidence

_LOG_LINES = 15
_FAULTS = {
    "host": "the computer's",
    "unit": "the study's",
    "none": "nobody's",
    "unknown": "unknown",
}


def explain(
    attempt: Annotated[
        int | None,
        Argument(
            metavar="[ATTEMPT]",
            min=1,
            max=2**62,
            help="An attempt's number.",
            show_default="the latest that failed",
        ),
    ] = None,
    log: Annotated[Path | None, Option(metavar="FILE", help="Explain this log instead.")] = None,
    study: StudyName = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Say why something failed, whose fault it is, and what to do."""
    from kinlore.api.explanation import explain_attempt, explain_log

    if log and attempt:
        raise InputError("Give an attempt or --log, not both.")
    found = explain_log(log) if log else explain_attempt(workspace, study, attempt)
    rows = [["Cause", found.cause], ["Fault", _FAULTS[found.blame]], ["Advice", found.advice]]
    if found.attempt:
        rows.insert(0, ["Attempt", f"{found.attempt} of {found.study}, on {found.host}"])
    text = found.evidence or ""
    if record := found.record:
        rows += _record_rows(record)
        lines = record.log.strip().splitlines()[-_LOG_LINES:]
        if lines and lines[-1] not in text:
            text += "\n\nIts log ends:\n\n" + "\n".join(lines)
    emit(found.plain(), printable(f"{table(rows)}\n\n{text}".rstrip(), "\n"), as_json)


def _record_rows(record: "Evidence") -> list[list[str]]:
    from kinlore.base.platform.system import describe_exit

    rows = [] if record.exit_status is None else [["Its slot", describe_exit(record.exit_status)]]
    rows.append(["Time", f"CPU {record.cpu_seconds:,.1f} s in {record.wall_seconds:,.1f} s"])
    peaks = f"{size(record.peak_resident)} resident, {size(record.peak_committed)} committed"
    rows.append(["Peak memory", peaks if record.peak_resident else "not measured"])
    if samples := record.samples:
        least = [f"{size(min(sample.free_memory for sample in samples))} of memory"]
        least.append(f"{size(min(sample.free_disk for sample in samples))} of disk")
        if on_gpu := [sample.gpu_free for sample in samples if sample.gpu_free is not None]:
            least.append(f"{size(min(on_gpu))} on the GPU")
        rows.append(["Least free", ", ".join(least)])
    return rows

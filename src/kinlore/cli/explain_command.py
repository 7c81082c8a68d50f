"""`explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kinlore.base.errors import InputError
from kinlore.cli.options import DEFAULT_WORKSPACE, AsJson, StudyName, WorkspaceDir
from kinlore.cli.output import emit, table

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
    rows = [["Attempt", str(found.attempt)]] if found.attempt else []
    rows += [["Cause", found.cause], ["Fault", _FAULTS[found.blame]], ["Advice", found.advice]]
    # A log may hold a terminal's control codes.
    evidence = "".join(c for c in found.evidence or "" if c.isprintable() or c == "\n")
    emit(found.plain(), f"{table(rows)}\n\n{evidence}".rstrip(), as_json)

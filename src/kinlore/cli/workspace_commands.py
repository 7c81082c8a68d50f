"""`status`, `delete`, `backup`, `restore`, `corpus` and `unit`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kinlore.base.errors import InputError, WorkError
from kinlore.base.tables import table
from kinlore.cli.options import DEFAULT_WORKSPACE, AsJson, File, StudyName, WorkspaceDir
from kinlore.cli.output import emit, say

if TYPE_CHECKING:
    from kinlore.coordinator.store.backup import Report

_MOST_REJECTIONS_SHOWN = 100


def status(
    study: StudyName = None, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False
) -> None:
    """Show a study's progress, population and corpus."""
    from kinlore.api.agent_file import open_study
    from kinlore.cli.summary import describe_status, population_rows
    from kinlore.coordinator.reports.status import read_status

    with open_study(workspace, study) as opened:
        found = read_status(opened)
    parts = [describe_status(found)]
    parts += [table(population_rows(found.population))] if found.population else []
    parts += [f"Warning: {warning}" for warning in found.warnings]
    parts += [f"It failed. {found.error}"] if found.error else []
    emit(found.plain(), "\n\n".join(parts), as_json)


def delete(
    study: Annotated[str, Argument(metavar="STUDY", help="The study's name.")],
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Remove a study, with its agents, corpus and logs, and free its space."""
    from kinlore.coordinator.store.maintenance import delete_study
    from kinlore.coordinator.store.workspace import Workspace

    with Workspace(workspace) as opened:
        delete_study(opened, study)
    emit({"deleted": study}, f"Deleted {study}.", as_json)


def backup(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Copy the workspace as it is at one instant, even while studies run."""
    from kinlore.coordinator.store.backup import back_up
    from kinlore.coordinator.store.workspace import Workspace

    with Workspace(workspace) as opened:
        report = back_up(opened, folder)
    text = f"Copied {'what is sound' if report.lost else 'the workspace'} to {folder}."
    text += " Use it with -w, or put it back with 'kinlore restore'."
    _report(report, {"backup": str(folder)}, text, "The backup is incomplete", as_json)


def restore(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that 'backup' wrote.")],
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Put a backup in the workspace's place, and keep what was there in a subfolder."""
    from kinlore.coordinator.store import restore as restoring

    report, aside = restoring.restore(folder, workspace)
    text = f"Restored {workspace} from {folder}."
    if aside:
        text += f" What was there is now in {aside}, which you may open with -w or delete."
    fields = {"workspace": str(workspace), "replaced": str(aside) if aside else None}
    _report(report, fields, text, "The rest is restored, but the backup was incomplete", as_json)


def _report(report: "Report", fields: dict[str, Any], text: str, if_lost: str, json: bool) -> None:
    findings = {"studies": report.studies, "lost": report.lost, "warnings": report.warnings}
    emit(fields | findings, text, json)
    for warning in report.warnings:
        say(f"Warning: {warning}")
    if report.lost:
        raise WorkError("\n  ".join([f"{if_lost}:", *report.lost]), "corrupt_file")


def corpus_export(
    file: File,
    best: Annotated[
        bool, Option("--best", help="Write each problem's best, as .jsonl, .csv or .fasta.")
    ] = False,
    minari: Annotated[
        bool, Option("--minari", help="Write a Minari data set. FILE is its id: task/name-v0.")
    ] = False,
    study: StudyName = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Write a study's discoveries as JSON Lines, or as a Minari data set."""
    from kinlore.api.corpus_files import export_corpus, export_data_set
    from kinlore.api.design_files import export_best
    from kinlore.config.sharing import describe_left_out

    if minari and best:
        raise InputError("Give --minari or --best, not both.")
    if minari:
        with contextlib.redirect_stdout(sys.stderr):  # The environment may print.
            count, folder = export_data_set(workspace, study, name := file.as_posix())
        text = (
            f"Wrote {count:,} episodes to {folder}. Load them with minari.load_dataset({name!r})."
        )
        emit({"file": str(folder), "discoveries": count}, text, as_json)
        return
    if best:
        total, solved = export_best(workspace, study, file)
        text = f"Wrote the best of {total:,} problems to {file}. {solved:,} are solved."
        emit({"file": str(file), "problems": {"total": total, "solved": solved}}, text, as_json)
        return
    count, left_out = export_corpus(workspace, study, file)
    text = f"Wrote {count:,} discoveries to {file}."
    if left_out:
        advice = "'corpus import' takes the values of the study that it adds to."
        text += f"\n{describe_left_out(left_out)} {advice}"
    emit({"file": str(file), "discoveries": count, "left_out": list(left_out)}, text, as_json)


def corpus_import(
    file: File,
    study: StudyName = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Replay a corpus file or a Minari data set, and add what holds to a study's corpus."""
    from kinlore.api.corpus_files import import_corpus

    report = import_corpus(workspace, study, file)
    rejected = report["rejected"]
    lines = [
        f"Accepted {report['accepted']:,} ({report['new']:,} new), rejected {len(rejected):,}."
    ]
    for entry in rejected[:_MOST_REJECTIONS_SHOWN]:
        place = "line" if "line" in entry else "episode"
        lines.append(f"  {place} {entry[place]}: {entry['reason']}")
    lines += ["  ... --json lists them all."] if len(rejected) > _MOST_REJECTIONS_SHOWN else []
    if others := len(report["version_mismatches"]):
        lines.append(f"{others:,} lines were recorded with another version of the environment.")
    emit(report, "\n".join(lines), as_json)


def unit_run(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A unit's folder, such as runs/units/STUDY/last-learn.")
    ],
    as_json: AsJson = False,
) -> None:
    """Run one unit with no coordinator, as a worker would."""
    from kinlore.units.folder import UnitFolder
    from kinlore.worker.standalone import run_alone

    unit = UnitFolder(folder)
    unit.check_can_run()
    manifest = run_alone(unit)
    steps = f"{manifest.env_steps + manifest.replay_steps + manifest.eval_steps:,} steps"
    emit(
        manifest.plain(), f"Done in {manifest.seconds:.1f} s: {steps}. See {unit.output}.", as_json
    )

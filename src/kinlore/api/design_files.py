"""A design study's files: the RNA targets that it reads, and the best discoveries that it gives."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import select

from kinlore.api.agent_file import open_study
from kinlore.base.errors import InputError
from kinlore.base.extras import require_extra
from kinlore.base.outputs import write_output
from kinlore.config import sharing
from kinlore.config.design import RNA_DESIGN
from kinlore.config.request import Request
from kinlore.config.values import decode
from kinlore.coordinator.reports.csv_files import to_csv
from kinlore.coordinator.store import corpus_store, design_store
from kinlore.coordinator.store.schema import accounts, attempts, hosts
from kinlore.coordinator.store.study import Study
from kinlore.corpus.jsonl import line_fields
from kinlore.envs.bundled.rna.targets import as_entries, is_file_name, read_targets

_TARGETS, _COLUMN = "env_kwargs.targets", "env_kwargs.column"
_COLUMNS = ("seed", "name", "solved", "return", "solution", "finder", "account", "actions")
_FASTA_SUFFIXES = (".fasta", ".fa")


def with_stored_targets(request: Request) -> Request:
    """Put an RNA study's targets in its settings, so that no host needs their file."""
    given = dict(request.given)
    if given.get("env") not in (RNA_DESIGN, f"kinlore:{RNA_DESIGN}"):
        return request
    require_extra("rna", RNA_DESIGN)
    given["env"] = RNA_DESIGN
    if _TARGETS in given:
        targets, column = decode(given[_TARGETS]), given.pop(_COLUMN, None)
        if is_file_name(targets) and request.folder and not Path(targets).exists():
            targets = beside if (beside := request.folder / targets).exists() else targets
        given[_TARGETS] = as_entries(read_targets(targets, column))
    return replace(request, given=given)


def export_best(workspace: Path, study_name: str | None, file: Path) -> tuple[int, int]:
    """Write a row for each problem. Return how many there are, and how many are solved."""
    if (suffix := file.suffix.lower()) not in (".jsonl", ".csv", *_FASTA_SUFFIXES):
        raise InputError(f"--best writes a .jsonl, .csv or .fasta file, so it cannot write {file}.")
    with open_study(workspace, study_name) as study:
        if not study.settings.designs:
            raise InputError(
                f"--best needs a study with objective: discovery, and '{study.name}' trains a "
                "policy. Without --best, this writes all of its discoveries."
            )
        rows = _best_rows(study)
    if suffix == ".jsonl":
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    elif suffix == ".csv":
        flags = ({**row, "solved": json.dumps(row["solved"])} for row in rows)
        data = to_csv(_COLUMNS, ({key: row[key] for key in _COLUMNS} for row in flags))
    else:
        data = _fasta(rows).encode()
    write_output(file, "best", data)
    return len(rows), sum(row["solved"] for row in rows)


def _best_rows(study: Study) -> list[dict[str, Any]]:
    """A problem that has had no whole episode yet has a row too, with no actions."""
    recipe = replace(study.recipe, settings=sharing.shared(study.settings, study.source).settings)
    owners = select(accounts.c.name).select_from(
        attempts.join(hosts, hosts.c.id == attempts.c.host_id).join(accounts)
    )
    rows = []
    for problem in design_store.with_best(study):
        best = corpus_store.by_id(study, problem.discovery_id) if problem.discovery_id else None
        account = study.connection.scalar(owners.where(attempts.c.id == problem.attempt_id))
        own = (problem.seed, problem.name, problem.solved, problem.total, problem.solution)
        row = dict(zip(_COLUMNS, (*own, problem.finder, account, None), strict=True))
        rows.append(row | (line_fields(best, recipe) if best else {}))
    return rows


def _fasta(rows: list[dict[str, Any]]) -> str:
    found = [row for row in rows if row["solution"] is not None]
    if not found:
        raise InputError(
            "No discovery has an info['solution'] yet, so a FASTA file would be empty. A .jsonl "
            "or .csv file has the actions."
        )
    records = []
    for row in rows:
        fields = f"seed={row['seed']} solved={json.dumps(row['solved'])} return={row['return']}"
        fields += "".join(f" {key}={row[key]}" for key in ("finder", "account") if row[key])
        solution = " ".join((row["solution"] or "").split()).lstrip(">; ")
        records.append(f">{row['name'] or row['seed']} {fields}\n{solution}\n")
    return "".join(records)

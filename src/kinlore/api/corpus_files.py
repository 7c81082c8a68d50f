"""Export a corpus, and import one by replaying it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kinlore.api.agent_file import open_study
from kinlore.api.minari_files import names_a_data_set, read_data_set, write_data_set
from kinlore.api.standalone_units import standalone_unit
from kinlore.base.errors import InputError
from kinlore.base.files import content_hash
from kinlore.base.outputs import write_output
from kinlore.base.text import read_text
from kinlore.config import sharing
from kinlore.coordinator.store import corpus_store, design_store
from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.corpus.jsonl import MAX_FILE_BYTES, Line, format_line, parse_lines
from kinlore.envs.batch import EnvRecipe
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.kinds.confirm import ConfirmTask
from kinlore.units.kinds.verify import VerifyTask

MOST_REJECTED = 100_000
_ALWAYS_READ = 1000  # Lines.
_REJECTED_FOR_EACH_ACCEPTED = 10
_LARGEST_BATCH = 32_000


@dataclass(slots=True)
class Verdicts:
    """What replay made of a file's lines."""

    entry: str = "line"  # A data set has episodes instead.
    proved: list[Discovery] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)  # For each rejected line, by number.
    mismatches: list[int] = field(default_factory=list)  # Lines with another env_version.

    def first_rejection(self) -> str:
        number = min(self.reasons)
        return f"The first is {self.entry} {number}: {self.reasons[number]}."


def export_corpus(
    workspace: Path, study_name: str | None, file: Path
) -> tuple[int, tuple[str, ...]]:
    """Return the number of discoveries, and the arguments whose values were left out."""
    with open_study(workspace, study_name) as study:
        shared = sharing.shared(study.settings, study.recipe.source)
        recipe = replace(study.recipe, settings=shared.settings)
        lines = [format_line(discovery, recipe) for discovery in corpus_store.everything(study)]
    write_output(file, "corpus", "".join(lines).encode())
    # A line has none of the arguments that an id was registered with.
    unregistered = shared.source.model_copy(update={"registration": None})
    return len(lines), sharing.left_out(shared.settings, unregistered)


def export_data_set(workspace: Path, study_name: str | None, name: str) -> tuple[int, Path]:
    """Return the number of discoveries, and the Minari data set's folder."""
    with open_study(workspace, study_name) as study:
        recipe, discoveries = study.recipe, list(corpus_store.everything(study))
    return len(discoveries), write_data_set(name, recipe, discoveries)


def import_corpus(workspace: Path, study_name: str | None, file: Path) -> dict[str, Any]:
    with open_study(workspace, study_name) as study:
        name, recipe = study.name, study.recipe
        if not study.row.replays:
            raise InputError(
                f"The study '{name}' takes no discoveries: its environment does not replay."
            )
    verdicts = verify_file(file, name, recipe)
    with open_study(workspace, name, write=True) as study:
        new = corpus_store.add_imports(study, verdicts.proved)
    if recipe.settings.designs and verdicts.proved:
        _update_records(workspace, name, recipe, pack_discoveries(verdicts.proved))
    return {
        "accepted": len(verdicts.proved),
        "new": new,
        "rejected": [
            {verdicts.entry: n, "reason": why} for n, why in sorted(verdicts.reasons.items())
        ],
        "version_mismatches": verdicts.mismatches,
    }


def _update_records(workspace: Path, name: str, recipe: EnvRecipe, claims: bytes) -> None:
    with standalone_unit(name, recipe, ConfirmTask(claims=content_hash(claims)), claims) as folder:
        confirmed = folder.read_output(DISCOVERIES_FILE, folder.read_manifest())
    with open_study(workspace, name, write=True) as study:
        design_store.take(study, confirmed, finder=None, attempt=None)


def verify_file(file: Path, study: str, recipe: EnvRecipe) -> Verdicts:
    """Batches grow, so a wrong file is refused soon and a long one starts few processes."""
    shared = replace(recipe, settings=sharing.shared(recipe.settings, recipe.source).settings)
    if names_a_data_set(file):
        lines, verdicts = read_data_set(file, shared), Verdicts("episode")
    else:
        lines, verdicts = parse_lines(read_text(file, MAX_FILE_BYTES), shared), Verdicts()
    size = _ALWAYS_READ
    while batch := list(itertools.islice(lines, size)):
        accepted, rejected = len(verdicts.proved), len(verdicts.reasons)
        if rejected > min(accepted * _REJECTED_FOR_EACH_ACCEPTED, MOST_REJECTED):
            raise InputError(
                f"Nothing was imported from {file}, since {rejected:,} of its first "
                f"{accepted + rejected:,} {verdicts.entry}s were rejected. "
                f"{verdicts.first_rejection()}"
            )
        _verify_batch(batch, study, recipe, verdicts)
        size = min(4 * size, _LARGEST_BATCH)
    return verdicts


def _verify_batch(lines: Sequence[Line], study: str, recipe: EnvRecipe, verdicts: Verdicts) -> None:
    version = recipe.facts.version
    verdicts.reasons |= {n.number: n.content for n in lines if isinstance(n.content, str)}
    verdicts.mismatches += [n.number for n in lines if n.env_version not in (None, version)]
    claimed = [(line, line.content) for line in lines if isinstance(line.content, Discovery)]
    if not claimed:
        return
    claims = pack_discoveries([claim for _, claim in claimed])
    task = VerifyTask(claims=content_hash(claims), tighten="no")
    with standalone_unit(study, recipe, task, claims) as folder:
        manifest = folder.read_manifest()
        verdicts.proved += unpack_discoveries(folder.read_output(DISCOVERIES_FILE, manifest))
    for (line, _), objection in zip(claimed, manifest.objections, strict=True):
        if objection and line.env_version not in (None, version):
            versions = f"env_version {line.env_version}, not {version}"
            objection = f"version mismatch ({versions}), so it may be true there: {objection}"
        if objection:
            verdicts.reasons[line.number] = objection

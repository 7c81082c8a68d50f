"""Export a corpus, and import one by replaying it."""

from pathlib import Path
from typing import Any

from kinlore.api.errands import errand
from kinlore.api.saved import open_study
from kinlore.base.errors import InputError
from kinlore.base.files import content_hash
from kinlore.base.outputs import write_output
from kinlore.base.text import read_text
from kinlore.coordinator import corpus_store
from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.corpus.lines import MAX_FILE_BYTES, format_line, parse_lines
from kinlore.units.conf import DISCOVERIES_FILE, VerifyTask


def export_corpus(workspace: Path, study_name: str | None, file: Path) -> int:
    with open_study(workspace, study_name) as study:
        recipe = study.recipe
        lines = [format_line(discovery, recipe) for discovery in corpus_store.everything(study)]
    write_output(file, "corpus", "".join(lines).encode())
    return len(lines)


def import_corpus(workspace: Path, study_name: str | None, file: Path) -> dict[str, Any]:
    with open_study(workspace, study_name) as study:
        name, recipe = study.name, study.recipe
        if not study.row.replays:
            raise InputError(
                f"The study '{name}' takes no discoveries: its environment does not replay."
            )
    lines = list(parse_lines(read_text(file, MAX_FILE_BYTES), recipe))
    reasons = {line.number: line.content for line in lines if isinstance(line.content, str)}
    claimed = [(line, line.content) for line in lines if isinstance(line.content, Discovery)]
    mismatches = {n.number for n in lines if n.env_version not in (None, recipe.facts.version)}
    proved: list[Discovery] = []
    if claimed:
        claims = pack_discoveries([claim for _, claim in claimed])
        with errand(
            name, recipe, VerifyTask(claims=content_hash(claims), tighten="no"), claims
        ) as folder:
            manifest = folder.read_manifest()
            proved = unpack_discoveries(folder.read_output(DISCOVERIES_FILE, manifest))
        for (line, _), objection in zip(claimed, manifest.objections, strict=True):
            if objection and line.number in mismatches:
                versions = f"env_version {line.env_version}, not {recipe.facts.version}"
                objection = f"version mismatch ({versions}), so it may be true there: {objection}"
            if objection:
                reasons[line.number] = objection
    with open_study(workspace, name, write=True) as study:
        new = corpus_store.add_imports(study, proved)
    rejected = [{"line": number, "reason": reason} for number, reason in sorted(reasons.items())]
    return {
        "accepted": len(proved),
        "new": new,
        "rejected": rejected,
        "version_mismatches": sorted(mismatches),
    }

"""Store what a finished unit made, and have the discoveries that it claims verified."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row

from kinlore.coordinator.schedules import exploration, ranking
from kinlore.coordinator.store import agent_store, corpus_store, frontier_store, problems
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.trust import audits, invalidation
from kinlore.corpus.discovery import unpack_discoveries
from kinlore.units.kinds import read_result
from kinlore.units.kinds.base import DISCOVERIES_FILE, Manifest, checkpoint_file
from kinlore.units.kinds.evaluate import EvaluateResult, EvaluateTask
from kinlore.units.kinds.learn import LearnResult, discoveries_file
from kinlore.units.kinds.merge import MergeResult
from kinlore.units.kinds.scout import ScoutResult
from kinlore.units.kinds.verify import VerifyResult, VerifyTask

Claim = tuple[str, str, int | None]  # A finder's name, its discoveries' blob, and its attempt.


def plan_verification(study: Study, claims: Sequence[Claim], tighten: Any) -> None:
    for finder, blob, attempt in claims:
        study.add_unit(VerifyTask(claims=blob, tighten=tighten), finder=finder, claimed_by=attempt)


def claims_of(
    unit: Row[Any], result: Manifest, attempt: int | None, agents: Mapping[str, str] | None = None
) -> list[Claim]:
    names = {unit.finder: DISCOVERIES_FILE} if unit.kind == "scout" else {}
    for name in (spec["name"] for spec in unit.task.get("agents", ())):
        names[agents[name] if agents else name] = discoveries_file(name)
    files = result.files
    return [(finder, files[file], attempt) for finder, file in names.items() if file in files]


def take(study: Study, unit: Row[Any], agents: Mapping[str, str] | None = None) -> list[Claim]:
    """`agents` says whom each of a `learn` unit's checkpoints is for, if not its namesake."""
    manifest = read_result(unit.manifest | {"kind": unit.kind})
    files = manifest.files
    if manifest.episodes_cut and study.facts.episode_limit is None:
        study.notify(
            "cut",
            f"Episodes were cut off at max_episode_steps ({study.settings.max_episode_steps:,}). "
            "If they are meant to last longer, raise it.",
        )
    if isinstance(manifest, LearnResult):
        for spec in unit.task["agents"]:
            name = spec["name"]
            agent_store.update(
                study, agents[name] if agents else name, checkpoint=files[checkpoint_file(name)],
                metrics=manifest.metrics[name],
                steps_lived=spec["start_env_steps"] + manifest.env_steps // len(manifest.metrics),
            )  # fmt: skip
    elif isinstance(manifest, ScoutResult):
        if manifest.replay_problem:
            invalidation.give_up_corpus(study, manifest.replay_problem)
        if manifest.baseline:
            study.update(baseline=manifest.baseline.plain())
            if manifest.baseline.new_copies:  # Its reset cannot clear all of its state.
                study.update(facts=study.row.facts | {"new_copies": True})
    elif isinstance(manifest, VerifyResult):
        if audits.take_objections(study, unit, manifest):
            _take_verified(study, unit.finder, manifest, unit.claimed_by)
    elif isinstance(manifest, MergeResult):
        name = unit.task["agent"]
        agent_store.update(study, name, checkpoint=files[checkpoint_file(name)])
    elif isinstance(manifest, EvaluateResult):
        ranking.record_scores(study, EvaluateTask(**unit.task), manifest)
        if DISCOVERIES_FILE in files:
            problems.keep_played(study, study.blobs.get(files[DISCOVERIES_FILE]))
    return claims_of(unit, manifest, unit.done_by, agents)


def _take_verified(study: Study, finder: str, manifest: VerifyResult, attempt: int | None) -> None:
    proved = unpack_discoveries(study.blobs.get(manifest.files[DISCOVERIES_FILE]))
    if exploration.is_scout(finder):
        frontier_store.take(study, finder, manifest)
        finder = manifest.record_holder.partition("-")[2] if manifest.record_holder else finder
        corpus_store.add(study, proved, "scout", finder, attempt)
    else:
        agent = agent_store.named(study, finder)  # A late result has made none.
        parent = agent_store.by_id(study, agent.parents[-1]).name if agent else None
        corpus_store.add(
            study, [replace(d, grew_from=parent) for d in proved], "agent", finder, attempt
        )

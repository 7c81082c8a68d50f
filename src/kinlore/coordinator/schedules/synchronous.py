"""The schedule in which each round waits for all of its units.

    new -> survey -> scout -> verify -+-> learn -> (screen) -> evaluate -> rescore -+-> score
                       ^              |     ^                                       |
                       +--------------+     +---------------------------------------+

A score that reaches `stop_at` is followed by `confirm`, which may end the study.
A served study screens its agents before it merges them, and then evaluates the merged one.
Results are taken in the order in which their units were made, so timing decides nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Row

from kinlore.base.errors import WorkError
from kinlore.config.settings import Settings
from kinlore.coordinator.schedules import exploration, limits, merging, next_generation, ranking
from kinlore.coordinator.store import agent_store, corpus_store, frontier_store, problems
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.trust import invalidation
from kinlore.corpus.discovery import unpack_discoveries
from kinlore.envs.registry import backend_of
from kinlore.units.kinds import read_result
from kinlore.units.kinds.base import DISCOVERIES_FILE, Manifest, checkpoint_file
from kinlore.units.kinds.evaluate import EvaluateResult
from kinlore.units.kinds.learn import LearnResult, discoveries_file
from kinlore.units.kinds.scout import ScoutResult
from kinlore.units.kinds.verify import VerifyResult, VerifyTask

Claim = tuple[str, str, int | None]  # A finder's name, its discoveries' blob, and its attempt.


class Synchronous:
    copies_and_slices = False

    def suits(self, study: Row[Any], settings: Settings) -> bool:
        return True

    def is_due(self, study: Study) -> bool:
        return False

    def closes_at(self, study: Study) -> float | None:
        return None

    def take_late(self, study: Study, unit: Row[Any], result: Any, attempt: int) -> None:
        _plan_verification(study, _claims(unit, result, attempt), "quickly")

    def next_round(self, study: Study) -> None:
        phase, planned = study.row.phase, study.round_units()
        finished = invalidation.drop_barred(study, [u for u in planned if u.state == "done"])
        if phase == "learn":
            next_generation.keep_parents_weights(study, [unit for unit in planned if unit.shared])
        claims = [claim for unit in finished for claim in _take_result(study, unit)]
        now = study.workspace.clock()
        study.update(round=study.row.round + 1, round_began_at=now, round_closes_at=None)
        scouts = [unit for unit in finished if unit.kind == "scout"]
        if phase == "new":
            exploration.plan_survey(study)
            if not study.settings.only_scouts:
                next_generation.plan_founder(study)
            study.update(phase="survey")
        elif phase == "scout" and not scouts and not study.settings.only_scouts:
            next_generation.plan_learners(study)  # No scout ended, and more would fare no better.
            study.update(phase="learn")
        elif phase == "scout":
            exhausted = all(u.manifest["exhausted"] and not u.manifest["solved"] for u in scouts)
            _plan_verification(study, claims, "thoroughly")
            frontier_store.plan_handover(study, scouts)
            study.update(phase="verify", scouting_exhausted=exhausted)
        elif phase == "learn":
            screens = study.settings.population.merges and any(unit.shared for unit in planned)
            if not screens:
                merging.add_merged_agent(study)
            ranking.plan_evaluations(study)
            _plan_verification(study, claims, "quickly")
            study.update(phase="screen" if screens else "evaluate")
        elif phase == "screen":
            merging.add_merged_agent(study, screened=True)
            ranking.plan_evaluations(study, only_merged=True)
            study.update(phase="evaluate")
        elif phase == "evaluate":
            ranking.plan_fresh_score(study)
            study.update(phase="rescore")
        elif phase == "confirm" and any(_confirms(study, unit) for unit in finished):
            study.update(state="done", phase="score")
        else:
            if phase == "rescore" or (phase == "verify" and study.settings.only_scouts):
                ranking.close_generation(study)
                next_generation.enlarge_if_asked(study)
            study.update(phase=_plan_work(study))
            if study.row.phase == "score" and not study.round_units():
                study.update(state="done")


def _confirms(study: Study, unit: Row[Any]) -> bool:
    scores = unit.manifest["episodes"].get(study.settings.population.metric, ())
    return limits.confirms(study.settings, scores)


def _plan_work(study: Study) -> str:
    if study.is_out_of_time and (study.row.generation or study.settings.only_scouts):
        return "score"
    limits.extend_budget(study)
    if limits.is_spent(study):
        ranking.plan_final_score(study)
        return "score"
    if study.row.phase != "confirm" and limits.seems_reached(study):
        if study.settings.only_scouts:
            return "score"
        ranking.plan_confirmation(study)
        return "confirm"
    if exploration.plan_scouts(study):
        return "scout"
    if study.settings.only_scouts:
        raise WorkError(
            "corpus.scout_share is 1, but only an environment that replays can be scouted.",
            "env_error",
        )
    next_generation.plan_learners(study)
    return "learn"


def _plan_verification(study: Study, claims: Sequence[Claim], tighten: Any) -> None:
    for finder, blob, attempt in claims:
        study.add_unit(VerifyTask(claims=blob, tighten=tighten), finder=finder, claimed_by=attempt)


def _claims(unit: Row[Any], result: Manifest, attempt: int | None) -> list[Claim]:
    names = {unit.finder: DISCOVERIES_FILE} if unit.kind == "scout" else {}
    names |= {spec["name"]: discoveries_file(spec["name"]) for spec in unit.task.get("agents", ())}
    files = result.files
    return [(finder, files[file], attempt) for finder, file in names.items() if file in files]


def _take_result(study: Study, unit: Row[Any]) -> list[Claim]:
    """Store what a unit made, and return the discoveries that it claims."""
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
                study, name, checkpoint=files[checkpoint_file(name)],
                metrics=manifest.metrics[name],
                steps_lived=spec["start_env_steps"] + manifest.env_steps // len(manifest.metrics),
            )  # fmt: skip
    elif isinstance(manifest, ScoutResult):
        if manifest.replay_problem:
            _give_up_corpus(study, manifest.replay_problem)
        if manifest.baseline:
            study.update(baseline=manifest.baseline.plain())
            if manifest.baseline.new_copies:  # Its reset cannot clear all of its state.
                study.update(facts=study.row.facts | {"new_copies": True})
    elif isinstance(manifest, VerifyResult):
        _take_verdict(study, unit, manifest)
    elif isinstance(manifest, EvaluateResult):
        for agent, episodes in ({unit.task["agent"]: manifest.episodes} | manifest.rivals).items():
            ranking.record_scores(study, agent, episodes)
        if DISCOVERIES_FILE in files:
            problems.keep_played(study, study.blobs.get(files[DISCOVERIES_FILE]))
    return _claims(unit, manifest, unit.done_by)


def _take_verdict(study: Study, unit: Row[Any], manifest: VerifyResult) -> None:
    objection = next(filter(None, manifest.objections), None)
    if objection and study.row.secret:  # It has been served, so the claim may be untrusted.
        if unit.claimed_by and unit.generation != study.row.code_changed_in:
            invalidation.note_objection(study, unit.claimed_by, objection)
    # A trusted slot does not lie. So a claim that fails shows a fault in the environment,
    # unless it was made before that environment's code or version changed.
    elif objection and not backend_of(study.facts).exact_snapshots:
        if unit.task["reports"]:
            frontier_store.forget(study)
            return
    elif objection and unit.generation != study.row.code_changed_in:
        _give_up_corpus(
            study,
            f"a discovery was rejected because {objection}. Either some state survives reset, or "
            "some randomness is not drawn from self.np_random",
        )
    _take_verified(study, unit.finder, manifest, unit.claimed_by)


def _take_verified(study: Study, finder: str, manifest: VerifyResult, attempt: int | None) -> None:
    proved = unpack_discoveries(study.blobs.get(manifest.files[DISCOVERIES_FILE]))
    if exploration.is_scout(finder):
        frontier_store.take(study, finder, manifest)
        finder = manifest.record_holder.partition("-")[2] if manifest.record_holder else finder
        corpus_store.add(study, proved, "scout", finder, attempt)
    else:
        parent = agent_store.by_id(study, agent_store.find(study, finder).parents[-1]).name
        corpus_store.add(
            study, [replace(d, grew_from=parent) for d in proved], "agent", finder, attempt
        )


def _give_up_corpus(study: Study, problem: str) -> None:
    study.update(replays=False)
    if study.settings.corpus.enabled:
        study.notify(
            "replay",
            f"{study.settings.env} does not replay the same from a seed, so the study trains "
            f"without a corpus: {problem}.",
        )

"""The schedule of `train`, in which each round waits for all of its units.

    new -> survey -> scout -> verify -+-> learn -> evaluate -> rescore -+-> score
                       ^              |     ^                           |
                       +--------------+     +---------------------------+

A score that reaches `stop_at` is followed by `confirm`, which may end the study.
Results are taken in the order in which their units were made, so timing decides nothing.
"""

from typing import Any

from sqlalchemy import Row

from kinlore.base.errors import WorkError
from kinlore.config.settings import Settings
from kinlore.coordinator.schedules import (
    exploration,
    limits,
    merging,
    next_generation,
    ranking,
    results,
)
from kinlore.coordinator.store import frontier_store
from kinlore.coordinator.store.study import Study


class Synchronous:
    def suits(self, study: Row[Any], settings: Settings) -> bool:
        return True

    def is_due(self, study: Study) -> bool:
        return False

    def take_late(self, study: Study, unit: Row[Any], result: Any, attempt: int) -> None:
        results.plan_verification(study, results.claims_of(unit, result, attempt), "quickly")

    def next_round(self, study: Study) -> None:
        phase = study.row.phase
        finished = [unit for unit in study.round_units() if unit.state == "done"]
        claims = [claim for unit in finished for claim in results.take(study, unit)]
        study.update(round=study.row.round + 1)
        scouts = [unit for unit in finished if unit.kind == "scout"]
        if phase == "new":
            begin(study)
        elif phase == "scout" and not scouts and not study.settings.only_scouts:
            next_generation.plan_learners(study)  # No scout ended, and more would fare no better.
            study.update(phase="learn")
        elif phase == "scout":
            exhausted = all(u.manifest["exhausted"] and not u.manifest["solved"] for u in scouts)
            results.plan_verification(study, claims, "quickly")
            frontier_store.plan_handover(study, scouts)
            study.update(phase="verify", scouting_exhausted=exhausted)
        elif phase == "learn":
            merging.add_merged_agent(study)
            ranking.plan_evaluations(study)
            results.plan_verification(study, claims, "quickly")
            study.update(phase="evaluate")
        elif phase == "evaluate":
            ranking.plan_fresh_score(study)
            study.update(phase="rescore")
        elif phase == "confirm" and any(limits.is_confirmation(study, unit) for unit in finished):
            study.update(state="done", phase="score")
        else:
            if phase == "rescore" or (phase == "verify" and study.settings.only_scouts):
                ranking.close_generation(study)
            study.update(phase=plan_ending(study) or _plan_work(study))
            if study.row.phase == "score" and not study.round_units():
                study.update(state="done")


def begin(study: Study) -> None:
    exploration.plan_survey(study)
    if not study.settings.only_scouts:
        next_generation.plan_founder(study)
    study.update(phase="survey")


def plan_ending(study: Study) -> str | None:
    """Return the phase that ends the study, or may, if it has come to that."""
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
    if study.settings.only_scouts and not study.has_corpus:
        raise WorkError(
            "corpus.scout_share is 1, but only an environment that replays can be scouted.",
            "env_error",
        )
    return None


def _plan_work(study: Study) -> str:
    if exploration.plan_scouts(study):
        return "scout"
    next_generation.plan_learners(study)
    return "learn"

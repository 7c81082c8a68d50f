"""The schedule of a served study, in which no host waits for another or for a ranking.

`placement.py` makes a unit when a host asks for one, and each result is taken as it comes. Beside
that, the server's own slots rank one group of agents after another:

    new -> survey -> learn -> screen -> merge -> evaluate -> rescore -+-> (confirm) -> score
                       ^                                              |
                       +----------------------------------------------+
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Row, select, true

from kinlore.config.settings import Settings
from kinlore.coordinator.schedules import (
    handover,
    learners,
    limits,
    merging,
    placement,
    ranking,
    results,
    synchronous,
)
from kinlore.coordinator.store import agent_store, frontier_store, learner_store, unit_store
from kinlore.coordinator.store.agent_store import FOUNDER, AgentRow
from kinlore.coordinator.store.schema import generations, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.unit_store import Unit
from kinlore.coordinator.trust import invalidation

Step = Callable[[Study], None]


class Asynchronous(synchronous.Synchronous):
    def suits(self, study: Row[Any], settings: Settings) -> bool:
        return study.served or study.asynchronous

    def is_due(self, study: Study) -> bool:
        return _next_step(study) is not None

    def next_round(self, study: Study) -> None:
        if step := _next_step(study):
            step(study)


def _next_step(study: Study) -> Step | None:
    row = study.row
    if not row.asynchronous:
        return handover.leave_rounds
    if row.phase == "new":
        return synchronous.begin
    if _ready_results(study):
        return _take_results
    if row.phase == "survey":
        return None if unit_store.any_open(study) else _go_on
    if row.phase != "learn":
        return None if unit_store.any_open(study, "evaluate", "merge") else _STAGES[row.phase]
    if _has_group(study):
        return _close_scouting if study.settings.only_scouts else _screen
    is_over = not (row.served and limits.steps_left(study)) and not _is_busy(study)
    if is_over and not row.served:
        return handover.return_to_rounds
    return _go_on if is_over and limits.is_spent(study) else None


def _is_busy(study: Study) -> bool:
    return unit_store.any_open(study, "learn", "scout", "verify", "audit")


def _ready_results(study: Study) -> list[Unit]:
    """Reports on a frontier that all scouts share wait for the last ones to be verified."""
    ended = unit_store.ended(study)
    others = [unit for unit in ended if unit.kind != "scout"]
    waits = ended and study.baseline.same_start and (others or _verifies_a_frontier(study))
    return others if waits else ended


def _verifies_a_frontier(study: Study) -> bool:
    return any(unit.task["reports"] for unit in unit_store.open_of(study, "verify"))


def _take_results(study: Study) -> None:
    ended = _ready_results(study)
    unit_store.mark_taken(study, ended)
    scouts = []
    for unit in ended:
        is_slice = unit.kind == "learn" and unit.task["agents"][0]["name"] != FOUNDER
        if unit.state == "done":
            claims = results.take(study, unit, learners.take(study, unit) if is_slice else None)
            results.plan_verification(study, claims, "quickly")
            scouts += [unit] * (unit.kind == "scout" and unit.task["baseline"] is not None)
            if study.row.phase == "confirm" and limits.is_confirmation(study, unit):
                _finish(study)
        elif unit.kind == "scout":
            placement.return_frontier(study, unit.task["frontier"])
        if is_slice:
            learners.release(study, unit)
    if scouts:
        frontier_store.plan_handover(study, _handed_over(study, scouts))
        placement.note_examples(study, scouts)
        study.update(scouting_exhausted=_is_exhausted(study, scouts))


def _handed_over(study: Study, scouts: list[Unit]) -> list[Unit]:
    """A frontier is dear to verify, so a crowd's would hold up every discovery and ranking.

    Searches that have been handed over go on. Another joins them only when none is being verified.
    """
    if study.baseline.same_start:
        return scouts
    new = [unit for unit in scouts if unit.manifest["left_off"] and not unit.task["frontier"]]
    admitted = new[:1] if new and not _verifies_a_frontier(study) else []
    return [unit for unit in scouts if unit.task["frontier"]] + admitted


def _is_exhausted(study: Study, scouts: Sequence[Unit]) -> bool:
    """It takes the word of several, or of all who scout, to end the search."""
    if not all(unit.manifest["exhausted"] and not unit.manifest["solved"] for unit in scouts):
        return False
    query = select(units.c.manifest).filter_by(study_id=study.id, kind="scout", state="done")
    latest = study.connection.scalars(query.order_by(units.c.id.desc()).limit(4)).all()
    return all(manifest["exhausted"] and not manifest["solved"] for manifest in latest)


def _has_group(study: Study) -> bool:
    """Say whether enough has come in to close a generation."""
    row, settings = study.row, study.settings
    no_more = not (row.served and limits.steps_left(study))
    if settings.only_scouts:
        last = select(generations.c.env_steps).filter_by(study_id=study.id, number=row.generation)
        since = row.env_steps - (study.connection.scalar(last) or 0)
        if no_more:
            return since > 0 and not _is_busy(study)
        is_full = since * settings.population.generations >= settings.env_steps
        return is_full or limits.seems_reached(study) or not study.has_corpus
    if not (group := learners.buffered(study)):
        return False
    most_slices = max(len(agent.slices) for agent in group.values())
    if no_more or most_slices >= placement.MOST_SLICES:
        return True
    now, everyone = study.workspace.clock(), learner_store.of(study)
    busy = [one for one in everyone if one.state == "running" and one.copy_at > now]
    gone_on = min((one.unit_id for one in busy if one.place in group), default=math.inf)
    # Only a merge is worth a wait for those that began after the first had come in.
    awaited = sum(
        one.place not in group and (settings.population.merges or one.unit_id < gone_on)
        for one in busy
    )
    # The defences need a group, so a quick few do not close one on their own.
    is_complete = not awaited or (most_slices > 1 and len(group) > awaited)
    return is_complete and sum(map(learners.steps_of, group.values())) >= placement.group_steps(
        study
    )


def _close_scouting(study: Study) -> None:
    ranking.close_generation(study)
    _go_on(study)


def _screen(study: Study) -> None:
    group = agent_store.of_generation(study, study.open_generation)
    for agent in (spoiled := _spoiled(study, group)):
        learner_store.forget(study, agent_store.by_id(study, agent.id))
    if len(spoiled) < len(group):
        ranking.plan_evaluations(study)
        study.update(phase="screen")


def _merge(study: Study) -> None:
    group = agent_store.of_generation(study, study.open_generation)
    spoiled = _spoiled(study, group)
    merging.plan_merge(study, [agent for agent in group if agent.slices and agent not in spoiled])
    study.update(phase="merge")


def _spoiled(study: Study, group: Sequence[AgentRow]) -> list[AgentRow]:
    """Return those that a barred host trained, or that failed an audit."""
    trained = units.c.id.in_([each["unit"] for agent in group for each in agent.slices])
    accepted = study.connection.execute(select(units).filter_by(state="done").where(trained))
    sound = {unit.id for unit in invalidation.drop_barred(study, accepted.all())}
    return [agent for agent in group if any(each["unit"] not in sound for each in agent.slices)]


def _evaluate(study: Study) -> None:
    ranking.plan_second_heat(study)
    study.update(phase="evaluate")


def _rescore(study: Study) -> None:
    ranking.plan_fresh_score(study)
    study.update(phase="rescore")


def _close(study: Study) -> None:
    behind = ranking.clearly_behind(study)
    ranking.close_generation(study)
    study.update(common_start_id=merging.common_start(study).id)
    learners.select_among(study, behind)
    learners.restore_leader(study, behind)
    if not placement.scouting_wanted(study):
        unit_store.call_off(study, (units.c.kind == "scout") & (units.c.state == "waiting"))
    _go_on(study)


def _go_on(study: Study) -> None:
    if study.row.phase == "survey":
        handover.add_learners(study)
    phase = synchronous.plan_ending(study) or "learn"
    if phase == "score" and not unit_store.any_open(study, "evaluate"):
        if limits.is_spent(study) and _is_busy(study):
            study.update(phase="learn")  # The last discoveries still join the corpus.
        else:
            _finish(study)
    else:
        study.update(phase=phase)


def _finish(study: Study) -> None:
    unit_store.call_off(study, true())
    study.update(state="done", phase="score")


_STAGES: dict[str, Step] = {
    "screen": _merge,
    "merge": _evaluate,
    "evaluate": _rescore,
    "rescore": _close,
    "confirm": _go_on,
    "score": _go_on,
}

"""The schedule of a design study: survey, then edit and confirm until no problem is open.

Under `train`, results are taken in order once every unit has ended, so timing decides nothing. A
server takes each as it comes, and keeps units waiting, so no host waits for another. A study
has one round, which never closes: a unit leaves it once its result has been taken.
"""

from statistics import fmean
from typing import Any

from sqlalchemy import Row, func, select

from kinlore.base.errors import WorkError
from kinlore.base.tensors import section, unpack
from kinlore.config.design import problem_seeds
from kinlore.config.settings import MAX_ENV_STEPS, Settings
from kinlore.coordinator.schedules import budget, editing, limits
from kinlore.coordinator.store import corpus_store, design_store, unit_store
from kinlore.coordinator.store.schema import generations, units
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.trust import audits, invalidation
from kinlore.corpus.discovery import pack_discoveries
from kinlore.corpus.edit.model import ProposalModel, read_counts
from kinlore.corpus.random_baseline import Baseline
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.kinds.confirm import ConfirmResult, ConfirmTask
from kinlore.units.kinds.edit import COUNTS_FILE

_EDITS = units.c.kind == "edit"
_SPARE_SHARE = 0.25  # Of the units that run, so many more wait for hosts that join.


class Design:
    def suits(self, study: Row[Any], settings: Settings) -> bool:
        return settings.designs

    def is_due(self, study: Study) -> bool:
        return _is_over(study) and unit_store.any_open(study, "edit")

    def next_round(self, study: Study) -> None:
        if study.row.phase == "new":
            _begin(study)
            return
        study.count_time()
        _take_results(study)
        if _is_over(study):
            called_off = unit_store.open_of(study, "edit")
            unit_store.call_off(study, _EDITS)
            unit_store.mark_taken(study, called_off)
        _plan_imports(study)
        _extend_open_budget(study)
        is_idle = not unit_store.any_open(study)
        _close_generation(study, is_idle)
        if (is_idle or study.row.served) and (shares := _next_shares(study)):
            first_place = _count(study, _EDITS)
            editing.plan_edits(study, shares, design_store.open_problems(study), first_place)
        elif is_idle and study.row.state == "running":
            study.update(state="done")

    def take_late(self, study: Study, unit: Row[Any], result: Any, attempt: int) -> None:
        if unit.kind == "edit":
            _plan_confirmation(study, unit, result.files, attempt)


class ServedDesign(Design):
    def suits(self, study: Row[Any], settings: Settings) -> bool:
        return settings.designs and study.served

    def is_due(self, study: Study) -> bool:
        if study.row.phase != "edit":
            return False
        return bool(unit_store.ended(study) or super().is_due(study) or _next_shares(study))


def _begin(study: Study) -> None:
    design_store.add_problems(study, problem_seeds(study.settings, study.facts))
    if study.row.start:
        arrays = section("network", unpack(study.blobs.get(study.row.start["blob"]))[0])
        design_store.save_model(study, ProposalModel.from_arrays(arrays))
    study.add_unit(ConfirmTask())
    study.update(phase="survey")


def _is_over(study: Study) -> bool:
    return study.is_out_of_time or not design_store.open_problems(study)


def _count(study: Study, *conditions: Any) -> int:
    query = select(func.count()).where(units.c.study_id == study.id, *conditions)
    return study.connection.scalar(query) or 0


def _extend_open_budget(study: Study) -> None:
    settings = study.settings
    planned = study.row.env_steps + unit_store.load(study, "edit").steps
    if limits.has_open_budget(study) and 2 * planned > settings.env_steps:
        study.update(settings=study.row.settings | {"env_steps": min(4 * planned, MAX_ENV_STEPS)})


def _next_shares(study: Study) -> list[int]:
    """Return the steps of each unit that should be added now."""
    settings, edits = study.settings, unit_store.load(study, "edit")
    waiting = _count(study, units.c.round == study.row.round, units.c.state == "waiting", _EDITS)
    count = max(editing.units_at_once(study), int(_SPARE_SHARE * edits.units)) - waiting
    left = settings.env_steps - study.row.env_steps - edits.steps
    if count <= 0 or left <= 0 or study.row.state != "running" or _is_over(study):
        return []
    each = editing.unit_steps(study)
    total = min(left, count * each)
    return budget.divide(total, -(-total // each))


def _take_results(study: Study) -> None:
    ended = unit_store.ended(study)
    done = [unit for unit in ended if unit.state == "done"]
    for unit in invalidation.drop_barred(study, done):
        if unit.kind == "edit":
            _plan_confirmation(study, unit, unit.manifest["files"], unit.done_by)
        elif unit.task["claims"]:
            _take_confirmation(study, unit, ConfirmResult(**unit.manifest))
        else:
            _take_survey(study, ConfirmResult(**unit.manifest))
    unit_store.mark_taken(study, ended)
    if any(unit.state == "stopped" and unit.kind == "edit" for unit in ended):
        stopped, finished = (_count(study, _EDITS, units.c.state == s) for s in ("stopped", "done"))
        if stopped > finished + study.settings.population.size:
            study.update(state="failed", error="Most of its units fail. See 'kinlore explain'.")


def _take_survey(study: Study, survey: ConfirmResult) -> None:
    if survey.objection:
        raise WorkError(
            f"objective: discovery needs an environment that replays the same from a seed, and "
            f"{study.settings.env} does not: {survey.objection}.",
            "env_error",
        )
    names = zip(problem_seeds(study.settings, study.facts), survey.names, strict=True)
    design_store.update(study, {seed: {"name": name} for seed, name in names})
    facts = study.row.facts | {"new_copies": survey.new_copies}
    study.update(phase="edit", facts=facts, baseline=Baseline().plain())


def _plan_confirmation(study: Study, unit: Row[Any], files: dict[str, str], attempt: int) -> None:
    if claims := files.get(DISCOVERIES_FILE):
        task = ConfirmTask(claims=claims, counts=files[COUNTS_FILE])
        study.add_unit(task, finder=unit.finder, claimed_by=attempt)


def _plan_imports(study: Study) -> None:
    """They have been replayed already, but not for what the environment says of them."""
    if imported := corpus_store.take_unused_imports(study):
        study.add_unit(ConfirmTask(claims=study.blobs.put(pack_discoveries(imported))))


def _take_confirmation(study: Study, unit: Row[Any], result: ConfirmResult) -> None:
    confirmed = study.blobs.get(result.files[DISCOVERIES_FILE])
    design_store.take(study, confirmed, unit.finder, unit.claimed_by)
    if not result.objection and unit.task["counts"]:
        model = ProposalModel.from_arrays(design_store.model_arrays(study))
        model.merge(read_counts(unpack(study.blobs.get(unit.task["counts"]))[0]))
        design_store.save_model(study, model)
    elif result.objection and unit.claimed_by and unit.generation != study.row.code_changed_in:
        if study.row.secret:  # It has been served, so the claim may be an untrusted host's.
            audits.note_objection(study, unit.claimed_by, result.objection, unit.task["claims"])
        else:
            study.notify(
                "replay",
                f"A discovery was dropped because {result.objection}. Either {study.settings.env} "
                "does not always replay the same, or its score_actions disagrees with its steps.",
            )


def _close_generation(study: Study, is_idle: bool) -> None:
    """On a server a generation only marks progress, once each of its units could have ended."""
    row = study.row
    last = select(generations).filter_by(study_id=study.id, number=row.generation)
    before = study.connection.execute(last).first()
    taken = row.env_steps - (before.env_steps if before else 0)
    counts, closed_with = design_store.counts(study), before.scalars if before else {}
    assert counts
    has_news = counts.solved > closed_with.get("problems/solved", 0)
    is_full = taken >= study.settings.population.size * editing.unit_steps(study)
    if not ((is_idle and (taken or has_news)) or (row.served and (is_full or has_news))):
        return
    count, best_return = corpus_store.summary(study)
    scalars: dict[str, Any] = {"problems/solved": counts.solved, "problems/total": counts.total}
    scalars |= {"corpus/discoveries": count}
    if returns := [p.total for p in design_store.with_best(study) if p.total is not None]:
        scalars["corpus/best_return"] = best_return
    if len(returns) == counts.total:  # A mean of only some could fall as the others come in.
        scalars["problems/mean_return"] = fmean(returns)
    study.connection.execute(
        generations.insert().values(
            study_id=study.id, number=study.open_generation, env_steps=row.env_steps,
            seconds=row.seconds, closed_at=study.workspace.clock(), scalars=scalars,
        )
    )  # fmt: skip
    study.update(generation=study.open_generation)

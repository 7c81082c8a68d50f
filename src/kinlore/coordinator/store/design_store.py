"""A design study's problems, their records and pools, and its model of proposals."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Row, Select, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.tensors import Array, pack, unpack
from kinlore.config.record import Record
from kinlore.coordinator.store import corpus_store
from kinlore.coordinator.store.schema import (
    design_models,
    design_problems,
    design_records,
    discoveries,
)
from kinlore.coordinator.store.study import Study
from kinlore.corpus.discovery import Discovery, from_arrays
from kinlore.corpus.edit.model import ProposalModel, count_arrays
from kinlore.corpus.edit.pool import POOL_SIZE, varied
from kinlore.units.kinds.confirm import Ending

_OWN = design_problems.c
_RECORD = design_records.c["total", "solution", "finder", "attempt_id", "generation", "seconds"]
_WITH_BEST: Select[Any] = (
    select(*_OWN["seed", "name", "solved", "discovery_id", "steps"], *_RECORD)
    .outerjoin(design_records, design_records.c.id == _OWN.record_id)
    .order_by(_OWN.seed)
)
_UPDATE = design_problems.update().filter_by(study_id=bindparam("study"), seed=bindparam("of"))


class ProblemCounts(Record):
    total: int
    solved: int


def counts(study: Study) -> ProblemCounts | None:
    if not study.settings.designs:
        return None
    query = select(func.count(), func.count().filter(_OWN.solved)).where(_OWN.study_id == study.id)
    total, solved = study.connection.execute(query).one()
    return ProblemCounts(total=total, solved=solved)


def add_problems(study: Study, seeds: Iterable[int]) -> None:
    rows = [{"study_id": study.id, "seed": seed} for seed in seeds]
    study.connection.execute(insert(design_problems).on_conflict_do_nothing(), rows)


def update(study: Study, changes: dict[int, dict[str, Any]]) -> None:
    """Set the same columns of each seed's problem."""
    if rows := [values | {"study": study.id, "of": seed} for seed, values in changes.items()]:
        study.connection.execute(_UPDATE, rows)


def with_best(study: Study, seed: int | None = None) -> Sequence[Row[Any]]:
    """Return the problems, or one, each with the fields of its best record if it has any."""
    query = _WITH_BEST.where(_OWN.study_id == study.id)
    return study.connection.execute(query if seed is None else query.where(_OWN.seed == seed)).all()


def open_problems(study: Study) -> dict[int, int]:
    """Return the steps given so far to each problem that is neither solved nor at `stop_at`."""
    query = _WITH_BEST.with_only_columns(_OWN.seed, _OWN.steps, design_records.c.total)
    rows = study.connection.execute(query.where(_OWN.study_id == study.id, ~_OWN.solved))
    goal = study.settings.stop_at
    return {
        row.seed: row.steps
        for row in rows
        if goal is None or row.total is None or row.total < goal - 1e-6 * abs(goal)
    }


def pool(study: Study, seed: int) -> list[Discovery]:
    return [found for _, found in corpus_store.of_seed(study, seed, 2 * POOL_SIZE)]


def take(study: Study, confirmed: bytes, finder: str | None, attempt: int | None) -> None:
    """Add what a `confirm` unit proved. A problem's best is never trimmed away."""
    arrays, header = unpack(confirmed)
    for found, fields in zip(from_arrays(arrays), header["endings"], strict=True):
        for problem in with_best(study, found.seed):
            corpus_store.add(study, [found], "editor", finder, attempt)
            ending, best = Ending(**fields), problem.discovery_id
            if best is None or (ending.solved, found.total) > (problem.solved, problem.total):
                best = _set_record(study, problem, found, ending, finder, attempt)
            _trim(study, found.seed, best)


def _set_record(
    study: Study, problem: Row[Any], found: Discovery, ending: Ending, finder: str | None,
    attempt: int | None,
) -> int:  # fmt: skip
    record = design_records.insert().values(
        study_id=study.id, seed=found.seed, total=found.total, solved=ending.solved,
        solution=ending.solution, finder=finder, attempt_id=attempt,
        generation=study.open_generation, env_steps=study.row.env_steps, seconds=study.row.seconds,
    )  # fmt: skip
    stored = {"study_id": study.id, "digest": corpus_store.digest_of(study, found)}
    best: int = study.connection.execute(select(discoveries.c.id).filter_by(**stored)).scalar_one()
    news = {
        "name": ending.name or problem.name,
        "solved": ending.solved,
        "discovery_id": best,
        "record_id": study.connection.scalar(record.returning(design_records.c.id)),
        "drawing": ending.drawing and zlib.compress(ending.drawing.encode()),
    }
    update(study, {found.seed: news})
    return best


def _trim(study: Study, seed: int, best: int) -> None:
    known = dict(corpus_store.of_seed(study, seed, 2 * POOL_SIZE))
    problems = counts(study)
    room = study.settings.corpus.max_discoveries // (problems.total if problems else 1)
    kept = varied(list(known.values()), min(max(room, 1), POOL_SIZE))
    ids = [best, *(number for number, found in known.items() if found in kept)]
    own = discoveries.delete().filter_by(study_id=study.id, seed=seed, imported=False)
    study.connection.execute(own.where(discoveries.c.id.not_in(ids)))


def model_arrays(study: Study) -> dict[str, Array]:
    stored = study.connection.scalar(select(design_models.c.arrays).filter_by(study_id=study.id))
    return unpack(stored)[0] if stored else count_arrays({})


def save_model(study: Study, model: ProposalModel) -> None:
    row = {"study_id": study.id, "arrays": pack(count_arrays(model.counts), {})}
    study.connection.execute(insert(design_models).prefix_with("OR REPLACE"), row)

"""A study's verified discoveries, in the database."""

import zlib
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from sqlalchemy import Select, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.files import content_hash
from kinlore.coordinator.schema import discoveries
from kinlore.coordinator.study import Study
from kinlore.corpus.choose import Entry, within, worth_keeping
from kinlore.corpus.discovery import Discovery
from kinlore.envs.codec import action_dtype, allocate

_MOST_SCOUTED = 1000
_ROOM_FOR_SCOUTED_STEPS = 5000
_MOST_IMITATED_BYTES = 128 * 2**20  # Of observations, for the scouted and again for the recent.


def add(
    study: Study,
    found: list[Discovery],
    origin: str,
    finder: str | None,
    attempt: int | None = None,
) -> int:
    """Return how many were new."""
    rows = []
    for discovery in found:
        actions = discovery.actions.astype(_stored_dtype(study)).tobytes()
        rows.append(
            {
                "study_id": study.id,
                "digest": content_hash(discovery.seed.to_bytes(8, "little") + actions)[:24],
                "seed": discovery.seed,
                "actions": zlib.compress(actions),
                "length": len(discovery),
                "total": discovery.total,
                "origin": origin,
                "finder": finder,
                "attempt_id": attempt,
                "grew_from": discovery.grew_from,
                "env_version": study.facts.version,
                "generation": study.open_generation,
            }
        )
    return (
        study.connection.execute(insert(discoveries).on_conflict_do_nothing(), rows).rowcount
        if rows
        else 0
    )


def summary(study: Study) -> tuple[int, float | None]:
    """Return the number of discoveries, and their best return."""
    query = select(func.count(), func.max(discoveries.c.total)).filter_by(study_id=study.id)
    count, best = study.connection.execute(query).one()
    return count, best


def scouted_returns(study: Study, finders: Collection[str] | None = None) -> list[float]:
    """Return the best return of each seed on which a scout, or an import, succeeded."""
    query = _given(_query(study, finders)).with_only_columns(func.max(discoveries.c.total))
    totals = study.connection.scalars(query.group_by(discoveries.c.seed))
    return list(filter(study.baseline.is_success, totals))


def solved_seeds(study: Study) -> int:
    return len(scouted_returns(study))


def trim(study: Study) -> None:
    """Hold the corpus to its limit."""
    corpus = study.settings.corpus
    if summary(study)[0] <= corpus.max_discoveries:
        return
    columns = (discoveries.c[name] for name in ("id", "seed", "total", "length", "origin"))
    rows = study.connection.execute(_query(study, None).with_only_columns(*columns))
    entries = [Entry(r.id, r.seed, r.total, r.length, scouted=r.origin != "agent") for r in rows]
    kept = worth_keeping(entries, corpus.max_discoveries, corpus.recent)
    study.connection.execute(
        discoveries.delete().where(discoveries.c.id == bindparam("dropped")),
        [{"dropped": entry.id} for entry in entries if entry.id not in kept],
    )


def to_imitate(study: Study, unit_steps: int, finders: Collection[str] | None) -> list[Discovery]:
    """Return the scouted discoveries and the agents' latest: the best would favour easy seeds.

    A unit replays what it imitates, so the amount is held in proportion to the unit.
    """
    newest = _query(study, finders).order_by(discoveries.c.id.desc())
    steps, recent = max(unit_steps // 2, 1), study.settings.corpus.recent
    scouted = _read(study, _given(newest).limit(_MOST_SCOUTED))
    played = _read(study, newest.filter_by(origin="agent").limit(recent))
    fitting = max(1, _MOST_IMITATED_BYTES // sum(a.nbytes for a in allocate(study.facts.parts, 1)))
    given = within(list(scouted), _MOST_SCOUTED, min(max(steps, _ROOM_FOR_SCOUTED_STEPS), fitting))
    return given + within(list(played), recent, min(steps, fitting))


def everything(study: Study) -> Iterator[Discovery]:
    return _read(study, _query(study, None).order_by(discoveries.c.id))


def by_id(study: Study, discovery: int) -> Discovery | None:
    return next(_read(study, _query(study, None).filter_by(id=discovery)), None)


def _query(study: Study, finders: Collection[str] | None) -> Select[Any]:
    query = select(discoveries).filter_by(study_id=study.id)
    if finders is None:
        return query
    return query.where(discoveries.c.finder.in_(finders) | (discoveries.c.origin == "import"))


def _given(query: Select[Any]) -> Select[Any]:
    return query.where(discoveries.c.origin.in_(["scout", "import"]))


def _read(study: Study, query: Select[Any]) -> Iterator[Discovery]:
    for row in study.connection.execute(query):
        actions = np.frombuffer(zlib.decompress(row.actions), _stored_dtype(study))
        yield Discovery(
            row.seed,
            actions.reshape(row.length, -1),
            row.total,
            row.finder,
            row.grew_from,
            row.env_version,
        )


def _stored_dtype(study: Study) -> np.dtype[Any]:
    return action_dtype(study.facts.action).newbyteorder("<")

"""A study's verified discoveries, in the database."""

import json
import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from statistics import median
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Row, Select, Text, bindparam, func, select, true
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.files import content_hash
from kinlore.base.seeds import stream
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.schema import discoveries
from kinlore.coordinator.store.study import Study
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.retention import WANDERING, Entry, within, worth_keeping
from kinlore.envs.codec import action_dtype, allocate

_MOST_SCOUTED = 1000
_NEWEST_SHARE = 0.1
_LATEST = 128
_SCOUTED_FOR_A_RECENT, _LEAST_RECENT_SHARE = 2, 0.04
_ROOM_FOR_SCOUTED_STEPS = 5000
_MOST_IMITATED_BYTES = 128 * 2**20  # Of observations, for the recent and again for the rest.

# Every claim of a served study asks these.
_FINDERS = bindparam("finders", type_=Text)
_OF_ORIGIN = (
    discoveries.c.study_id == bindparam("study_id"),
    discoveries.c.origin == bindparam("origin"),
    _FINDERS.is_(None)
    | discoveries.c.finder.in_(select(func.json_each(_FINDERS).table_valued("value")))
    | discoveries.c.imported,
)
_LATEST_ROWS = Prepared(
    select(*discoveries.c["seed", "total", "length"])
    .where(*_OF_ORIGIN)
    .order_by(discoveries.c.id.desc())
    .limit(_LATEST)
)
_COUNT = Prepared(select(func.count()).where(*_OF_ORIGIN))
_COUNT_IN_GENERATION = Prepared(
    select(func.count()).where(*_OF_ORIGIN, discoveries.c.generation == bindparam("generation"))
)


def add(
    study: Study,
    found: Sequence[Discovery],
    origin: str,
    finder: str | None,
    attempt: int | None = None,
) -> int:
    """Return how many were new."""
    rows = [
        {
            "study_id": study.id,
            "digest": digest_of(study, discovery),
            "seed": discovery.seed,
            "actions": zlib.compress(_stored_actions(study, discovery)),
            "length": len(discovery),
            "total": discovery.total,
            "origin": origin,
            "finder": finder,
            "attempt_id": attempt,
            "grew_from": discovery.grew_from,
            "env_version": study.facts.version,
            "generation": study.open_generation,
        }
        for discovery in found
    ]
    adding = insert(discoveries).on_conflict_do_nothing()
    return study.connection.execute(adding, rows).rowcount if rows else 0


def add_imports(study: Study, found: Sequence[Discovery]) -> int:
    """Return how many were new. One that the study had found itself is kept as an import too."""
    new = add(study, found, "import", finder=None)
    marked = discoveries.update().filter_by(study_id=study.id, digest=bindparam("of"))
    if digests := [{"of": digest_of(study, d)} for d in found]:
        study.connection.execute(marked.values(imported=True), digests)
    return new


def imports_hash(study: Study) -> str:
    """Studies that learned from the same imports have the same."""
    in_time = discoveries.c.generation <= max(study.row.generation, 1)
    used = (discoveries.c.imitated_in > 0) | ((discoveries.c.origin == "import") & in_time)
    digest = discoveries.c.digest
    query = _imports(study).where(used).with_only_columns(digest).order_by(digest)
    return content_hash("".join(study.connection.scalars(query)).encode())


def summary(study: Study) -> tuple[int, float | None]:
    """Return the number of discoveries, and their best return."""
    query = select(func.count(), func.max(discoveries.c.total)).filter_by(study_id=study.id)
    count, best = study.connection.execute(query).one()
    return count, best


def scouted_returns(study: Study, finders: Collection[str] | None = None) -> list[float]:
    """Return the best return of each seed on which a scout, or an import, lately succeeded."""
    best: dict[int, float] = {}
    for origin in ("import", "scout"):
        for seed, total, _ in _LATEST_ROWS.all(study.connection, **_key(study, finders, origin)):
            best[seed] = max(total, best.get(seed, total))
    return list(filter(study.baseline.is_success, best.values()))


def solved_seeds(study: Study, finders: Collection[str] | None = None) -> int:
    """Each older discovery counts as a seed, since an index can count those at once."""
    older = 0
    for origin in ("import", "scout"):
        older += max(0, _COUNT.scalar(study.connection, **_key(study, finders, origin)) - _LATEST)
    return older + len(scouted_returns(study, finders))


def scouted_length(study: Study) -> int:
    """Return a length that a quarter of the scouts' latest paths do not pass, or 0."""
    rows = _LATEST_ROWS.all(study.connection, **_key(study, None, "scout"))
    lengths = sorted(row.length for row in rows)
    return lengths[len(lengths) // 4] if lengths else 0


def newly_scouted(study: Study, finders: Collection[str] | None) -> int:
    """Count the discoveries that scouts have made in the open generation."""
    key = _key(study, finders, "scout")
    return _COUNT_IN_GENERATION.scalar(study.connection, **key, generation=study.open_generation)


def trim(study: Study) -> None:
    """Hold the corpus to its limit. Imports are the user's, so they stay and do not count."""
    corpus = study.settings.corpus
    if summary(study)[0] <= corpus.max_discoveries:
        return
    columns = (discoveries.c[name] for name in ("id", "seed", "total", "length", "origin"))
    own = _query(study, None).filter_by(imported=False)
    rows = study.connection.execute(own.with_only_columns(*columns))
    entries = [Entry(r.id, r.seed, r.total, r.length, scouted=r.origin != "agent") for r in rows]
    if len(entries) <= corpus.max_discoveries:
        return
    kept = worth_keeping(entries, corpus.max_discoveries, corpus.recent)
    study.connection.execute(
        discoveries.delete().where(discoveries.c.id == bindparam("dropped")),
        [{"dropped": entry.id} for entry in entries if entry.id not in kept],
    )


def recent_wanted(study: Study, finders: Collection[str] | None = None) -> int:
    """Agents wander and scouts do not, so agents' successes only make up for a lack of paths."""
    recent = study.settings.corpus.recent
    if study.baseline.same_start:  # Then the scouts' paths are all of one episode.
        return recent
    scouted = _COUNT.scalar(study.connection, **_key(study, finders, "scout"))
    return max(recent - scouted // _SCOUTED_FOR_A_RECENT, math.ceil(recent * _LEAST_RECENT_SHARE))


def to_imitate(
    study: Study, unit_steps: int, finders: Collection[str] | None, *, only_imports: bool = False
) -> list[Discovery]:
    """Return imports, scouted discoveries and the agents' latest: the best would favour easy seeds.

    A unit replays what it imitates, so the amount is held in proportion to the unit.
    """
    steps, recent = max(unit_steps // 2, 1), recent_wanted(study, finders)
    fitting = max(1, _MOST_IMITATED_BYTES // sum(a.nbytes for a in allocate(study.facts.parts, 1)))
    room = max(steps, _ROOM_FOR_SCOUTED_STEPS)
    imported = _next_imports(study, room, fitting)
    if only_imports:
        return imported
    room = min(room, max(1, fitting - sum(map(len, imported))))
    latest = _newest(study, finders, "agent").filter_by(imported=False)
    latest = latest.where(_does_not_wander(study, finders)).limit(recent)
    played = within(list(_read(study, latest)), recent, min(steps, fitting))
    return imported + _scouted_sample(study, finders, room) + played


def _does_not_wander(study: Study, finders: Collection[str] | None) -> ColumnElement[bool]:
    """A long success has far more steps than a scouted path, and would drown it out."""
    returns = [] if study.baseline.same_start else scouted_returns(study, finders)
    if not (returns and (reach := scouted_length(study))):
        return true()
    return (discoveries.c.length <= WANDERING * reach) | (discoveries.c.total > median(returns))


def _scouted_sample(study: Study, finders: Collection[str] | None, steps: int) -> list[Discovery]:
    """Return the newest few, and others of any age, which are drawn anew for each generation."""
    scouted = _newest(study, finders, "scout")
    # As one value from an index, 100,000 ids take a fraction of the time that rows would.
    listing = scouted.order_by(None).with_only_columns(func.json_group_array(discoveries.c.id))
    ids = np.sort(np.fromstring(study.connection.scalar(listing)[1:-1], np.int64, sep=","))[::-1]
    count = min(len(ids), _MOST_SCOUTED, math.ceil(steps / max(scouted_length(study), 1)))
    newest = math.ceil(count * _NEWEST_SHARE)
    rng = stream(study.settings.seed, "examples", study.open_generation)
    chosen = [*ids[:newest].tolist(), *rng.choice(ids[newest:], count - newest, False).tolist()]
    wanted = select(discoveries).filter_by(imported=False).where(discoveries.c.id.in_(chosen))
    rows = {row.id: row for row in study.connection.execute(wanted)}
    return within((_discovery(study, rows[id_]) for id_ in chosen if id_ in rows), count, steps)


def _next_imports(study: Study, steps: int, most_steps: int) -> list[Discovery]:
    """Imports take turns, in large enough numbers for each to have had one when the study ends."""
    imports, generation = _imports(study), study.open_generation
    # By digest, so that a turn samples the whole file, however that was sorted.
    turn = imports.filter_by(imitated_in=generation).order_by(discoveries.c.digest)
    if chosen := list(_read(study, turn)):
        return chosen
    columns = imports.with_only_columns(*discoveries.c["id", "length", "imitated_in"])
    queue = study.connection.execute(
        columns.order_by(*discoveries.c["imitated_in", "digest"])
    ).all()
    if not queue:
        return []
    turns_left = max(1, study.settings.population.generations - study.row.generation)
    unseen = sum(row.length for row in queue if not row.imitated_in)
    room = min(max(steps, math.ceil(unseen / turns_left)), most_steps)
    count = int(np.searchsorted(np.cumsum([row.length for row in queue]), room)) + 1
    study.connection.execute(
        discoveries.update().filter_by(id=bindparam("chosen")).values(imitated_in=generation),
        [{"chosen": row.id} for row in queue[:count]],
    )
    return list(_read(study, turn))


def sample(study: Study, most: int) -> list[Discovery]:
    """Return the best few, then others in an order that has nothing to do with their age."""
    query = _query(study, None)
    best = _read(study, query.order_by(discoveries.c.total.desc()).limit(most // 8))
    return [*best, *_read(study, query.order_by(discoveries.c.digest).limit(most - most // 8))]


def of_seed(study: Study, seed: int, most: int) -> list[tuple[int, Discovery]]:
    """Return a seed's best with their ids. Of equals the newest is first, so that pools drift."""
    query = _query(study, None).filter_by(seed=seed).limit(most)
    query = query.order_by(discoveries.c.total.desc(), discoveries.c.id.desc())
    ids = study.connection.scalars(query.with_only_columns(discoveries.c.id)).all()
    return list(zip(ids, _read(study, query), strict=True))


def take_unused_imports(study: Study) -> list[Discovery]:
    if unused := list(_read(study, _imports(study).filter_by(imitated_in=0).order_by("id"))):
        own = discoveries.update().filter_by(study_id=study.id, imported=True)
        study.connection.execute(own.values(imitated_in=1))
    return unused


def everything(study: Study) -> Iterator[Discovery]:
    return _read(study, _query(study, None).order_by(discoveries.c.id))


def by_id(study: Study, discovery: int) -> Discovery | None:
    return next(_read(study, _query(study, None).filter_by(id=discovery)), None)


def _key(study: Study, finders: Collection[str] | None, origin: str) -> dict[str, Any]:
    names = None if finders is None else json.dumps(list(finders))
    return {"study_id": study.id, "origin": origin, "finders": names}


def _query(study: Study, finders: Collection[str] | None) -> Select[Any]:
    query = select(discoveries).filter_by(study_id=study.id)
    if finders is None:
        return query
    return query.where(discoveries.c.finder.in_(finders) | discoveries.c.imported)


def _newest(study: Study, finders: Collection[str] | None, origin: str) -> Select[Any]:
    return _query(study, finders).filter_by(origin=origin).order_by(discoveries.c.id.desc())


def _imports(study: Study) -> Select[Any]:
    return _query(study, None).filter_by(imported=True)


def _read(study: Study, query: Select[Any]) -> Iterator[Discovery]:
    return (_discovery(study, row) for row in study.connection.execute(query))


def _discovery(study: Study, row: Row[Any]) -> Discovery:
    actions = np.frombuffer(zlib.decompress(row.actions), _stored_dtype(study))
    actions = actions.reshape(row.length, -1)
    return Discovery(row.seed, actions, row.total, row.finder, row.grew_from, row.env_version)


def digest_of(study: Study, found: Discovery) -> str:
    return content_hash(found.seed.to_bytes(8, "little") + _stored_actions(study, found))[:24]


def _stored_actions(study: Study, discovery: Discovery) -> bytes:
    return discovery.actions.astype(_stored_dtype(study)).tobytes()


def _stored_dtype(study: Study) -> np.dtype[Any]:
    return action_dtype(study.facts.action).newbyteorder("<")

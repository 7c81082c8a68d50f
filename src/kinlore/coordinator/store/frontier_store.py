"""A study's frontiers: hand them to scouts, and have their reports verified."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, select

from kinlore.coordinator.store.schema import frontiers
from kinlore.coordinator.store.study import Study
from kinlore.units.kinds.base import FRONTIER_FILE
from kinlore.units.kinds.verify import VerifyResult, VerifyTask

_Key = tuple[str | None, int, bool]  # Owner, seed, and whether the cells are fine.


def blobs(study: Study, scout: str | None) -> list[str]:
    """Return the frontiers that a scout may go on from, the oldest first."""
    return [row.blob for row in _rows(study) if row.scout == _owner(study, scout)]


def all_blobs(study: Study) -> list[str]:
    return [row.blob for row in _rows(study)]


def plan_handover(study: Study, scouts: Sequence[Row[Any]]) -> None:
    """Drop the frontiers that a scout finished, and add a `verify` unit for each of the others."""
    known = {(row.scout, row.seed, row.fine): row for row in _rows(study)}
    reports: dict[_Key, list[Row[Any]]] = {}
    finished = set()
    for unit in scouts:
        owner, left_off = _owner(study, unit.finder), unit.manifest["left_off"]
        key = (owner, left_off[0], left_off[1]) if left_off else None
        if key:
            reports.setdefault(key, []).append(unit)
        finished |= {
            other
            for other, row in known.items()
            if other != key and (row.scout, row.blob) == (owner, unit.task["frontier"])
        }
    if study.row.served:  # One stranger's word does not end a search that others go on with.
        finished -= reports.keys()
    ids = [known[key].id for key in finished]
    study.connection.execute(frontiers.delete().where(frontiers.c.id.in_(ids)))
    for key, units in reports.items():
        frontier = known[key].blob if key in known else None
        # A scout that came upon a known frontier's seed by itself has no part in that frontier.
        # Where all push one frontier, a report may have begun from an older state of it.
        named = {
            f"g{unit.generation}-{unit.finder}": unit.manifest["files"][FRONTIER_FILE]
            for unit in units
            if study.baseline.same_start or frontier in (None, unit.task["frontier"])
        }
        if named and key not in finished:
            task = VerifyTask(reports=named, frontier=frontier, baseline=study.baseline)
            answers = len(units) == 1 and frontier == units[0].task["frontier"]
            claimant = units[0].done_by if answers else None
            study.add_unit(task, finder=units[0].finder, claimed_by=claimant)


def take(study: Study, scout: str, manifest: VerifyResult) -> None:
    """Store the frontier that a `verify` unit made, if it made one."""
    if manifest.left_off is None:
        return
    seed, fine = manifest.left_off
    key = {"study_id": study.id, "scout": _owner(study, scout), "seed": seed, "fine": fine}
    blob = manifest.files[FRONTIER_FILE]
    if not study.connection.execute(frontiers.update().filter_by(**key).values(blob=blob)).rowcount:
        study.connection.execute(frontiers.insert().values(**key, blob=blob))


def drop(study: Study, blob: str) -> None:
    study.connection.execute(frontiers.delete().filter_by(study_id=study.id, blob=blob))


def forget(study: Study) -> None:
    """Cached states are worthless once the environment has changed."""
    study.connection.execute(frontiers.delete().filter_by(study_id=study.id))


def _owner(study: Study, scout: str | None) -> str | None:
    return None if study.settings.corpus.share else scout


def _rows(study: Study) -> Sequence[Row[Any]]:
    query = select(frontiers).filter_by(study_id=study.id).order_by(frontiers.c.id)
    return study.connection.execute(query).all()

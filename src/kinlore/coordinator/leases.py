"""The coordinator's side of the worker protocol. Each call is one transaction."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Row, func, select

from kinlore.base.errors import WorkError
from kinlore.coordinator.acceptance import check_result
from kinlore.coordinator.blobs import Shelf
from kinlore.coordinator.rounds import advance
from kinlore.coordinator.schema import attempts, studies, units
from kinlore.coordinator.study import Study
from kinlore.coordinator.upkeep import drop_unused_blobs
from kinlore.coordinator.workspace import Workspace
from kinlore.units.conf import Manifest, UnitConf
from kinlore.units.protocol import INTERRUPTED, Failure, Lease, WorkerInfo

_MOST_HOST_FAULTS = 3


class WorkspaceCoordinator:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def register(self, worker: WorkerInfo) -> None:
        with self._workspace.database.writing() as connection:
            for attempt in connection.execute(_held_by(worker)).all():
                self._end(connection, attempt, INTERRUPTED)

    def claim(self, worker: WorkerInfo, slot: int) -> Lease | None:
        with self._workspace.database.writing() as connection:
            held = connection.execute(_held_by(worker).where(attempts.c.slot == slot)).first()
            query = select(units).filter_by(id=held.unit_id) if held else _next_unit(worker)
            if (unit := connection.execute(query).first()) is None:
                return None
            attempt = held.id if held else self._begin(connection, unit, worker.host, slot)
            study = Study.by_id(self._workspace, connection, unit.study_id)
            return Lease(attempt=attempt, unit=unit.id, conf=_conf(study, unit))

    def progress(self, attempt: int, env_steps: int) -> bool:
        with self._attempt(attempt) as (study, _, row):
            if row.state == "running" and study.row.state != "running":
                self._end(study.connection, row, INTERRUPTED)
            elif row.state == "running":
                study.connection.execute(
                    attempts.update().filter_by(id=attempt).values(env_steps=env_steps)
                )
                study.count_time()
            return row.state == study.row.state == "running"

    def submit(self, attempt: int, manifest: Manifest) -> Failure | None:
        with self._attempt(attempt) as (study, unit, row):
            if row.state != "running":
                return (
                    None
                    if row.state == "done"
                    else Failure(blame=row.blame, cause=row.cause, message=row.message)
                )
            try:
                check_result(_conf(study, unit), manifest, study.shelf)
            except WorkError as error:
                refusal = Failure(blame="unit", cause=error.cause, message=str(error))
                self._fail(study, row, refusal)
                return refusal
            generation = study.row.generation
            self._accept(study, unit, row, manifest)
        if study.row.generation > generation or study.row.state == "done":
            drop_unused_blobs(self._workspace, study.id)
        return None

    def fail(self, attempt: int, failure: Failure) -> None:
        with self._attempt(attempt) as (study, _, row):
            if row.state == "running":
                self._fail(study, row, failure)

    def get_blob(self, attempt: int, blob: str) -> bytes:
        return self._shelf(attempt).get(blob)

    def put_blob(self, attempt: int, data: bytes) -> None:
        self._shelf(attempt).put(data)

    def _shelf(self, attempt: int) -> Shelf:
        with self._workspace.database.reading() as connection:
            query = select(units.c.study_id).join(attempts).where(attempts.c.id == attempt)
            return self._workspace.shelf(connection.execute(query).scalar_one())

    @contextmanager
    def _attempt(self, attempt: int) -> Iterator[tuple[Study, Row[Any], Row[Any]]]:
        with self._workspace.database.writing() as connection:
            row = connection.execute(select(attempts).filter_by(id=attempt)).one()
            unit = connection.execute(select(units).filter_by(id=row.unit_id)).one()
            yield Study.by_id(self._workspace, connection, unit.study_id), unit, row

    def _begin(self, connection: Connection, unit: Row[Any], host: str, slot: int) -> int:
        connection.execute(units.update().filter_by(id=unit.id).values(state="running"))
        added = attempts.insert().values(
            unit_id=unit.id,
            host=host,
            slot=slot,
            state="running",
            started_at=self._workspace.clock(),
        )
        return connection.execute(added.returning(attempts.c.id)).scalar_one()

    def _accept(self, study: Study, unit: Row[Any], attempt: Row[Any], manifest: Manifest) -> None:
        ended = {
            "state": "done",
            "ended_at": self._workspace.clock(),
            "env_steps": manifest.env_steps,
        }
        study.connection.execute(attempts.update().filter_by(id=attempt.id).values(ended))
        done = {"state": "done", "manifest": manifest.plain()}
        study.connection.execute(units.update().filter_by(id=unit.id).values(done))
        study.count_time()
        study.update(
            env_steps=study.row.env_steps + manifest.env_steps,
            scout_steps=study.row.scout_steps + manifest.env_steps * (unit.kind == "scout"),
            replay_steps=study.row.replay_steps + manifest.replay_steps,
            eval_steps=study.row.eval_steps + manifest.eval_steps,
            time_spent=_with_time(study.row.time_spent, unit.kind, manifest),
            device=manifest.device if manifest.device and manifest.env_steps else study.row.device,
        )
        if manifest.device_remark:
            study.notify("device", manifest.device_remark)
        advance(study)

    def _fail(self, study: Study, attempt: Row[Any], failure: Failure) -> None:
        self._end(study.connection, attempt, failure)
        study.count_time()
        faults = (
            select(func.count())
            .select_from(attempts)
            .filter_by(unit_id=attempt.unit_id, blame="host")
        )
        this_run = faults.where(attempts.c.started_at >= study.row.started_at)
        too_many = study.connection.execute(this_run).scalar_one() >= _MOST_HOST_FAULTS
        if failure.blame == "unit" or (failure.blame == "host" and too_many):
            study.connection.execute(
                units.update().filter_by(id=attempt.unit_id).values(state="failed")
            )
            study.update(state="failed", error=study.row.error or failure.message)

    def _end(self, connection: Connection, attempt: Row[Any], failure: Failure) -> None:
        state = "interrupted" if failure.blame == "none" else "failed"
        ended = {"state": state, "ended_at": self._workspace.clock(), **failure.plain()}
        connection.execute(attempts.update().filter_by(id=attempt.id).values(ended))
        connection.execute(units.update().filter_by(id=attempt.unit_id).values(state="waiting"))


def _with_time(spent: dict[str, Any], kind: str, manifest: Manifest) -> dict[str, Any]:
    phases = Counter[str](spent.get(kind))
    phases.update(manifest.phases)
    return spent | {kind: {phase: round(seconds, 4) for phase, seconds in phases.items()}}


def _held_by(worker: WorkerInfo) -> Any:
    study_id = select(units.c.study_id).where(units.c.id == attempts.c.unit_id).scalar_subquery()
    return (
        select(attempts)
        .filter_by(state="running", host=worker.host)
        .where(study_id.in_(worker.studies))
    )


def _next_unit(worker: WorkerInfo) -> Any:
    wanted = (studies.c.state == "running") & studies.c.id.in_(worker.studies)
    return (
        select(units)
        .filter_by(state="waiting")
        .join(studies)
        .where(wanted)
        .order_by(units.c.id)
        .limit(1)
    )


def _conf(study: Study, unit: Row[Any]) -> UnitConf:
    return study.conf(
        unit.task,
        generation=unit.generation,
        start_env_steps=unit.start_env_steps,
        target_env_steps=unit.target_env_steps,
    )

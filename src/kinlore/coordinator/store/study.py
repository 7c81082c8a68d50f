"""One study's row, inside one transaction."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

from sqlalchemy import Connection, Row, bindparam, select
from sqlalchemy.dialects.sqlite import insert

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.base.files import content_hash
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.settings import Settings
from kinlore.coordinator.store.estimates import Estimates
from kinlore.coordinator.store.schema import frozen_settings, notices, studies, units
from kinlore.coordinator.store.workspace import Workspace
from kinlore.corpus.random_baseline import Baseline
from kinlore.envs.batch import EnvRecipe
from kinlore.units.kinds.base import Task

FIT_PHASE = "fit"  # The only one of a study of supervised models.

# Built once, since building a statement costs more than running it.
_UPDATE = studies.update().where(studies.c.id == bindparam("study_id")).returning(studies)
_BY_ID = select(studies).where(studies.c.id == bindparam("study_id"))
_ADD_UNIT, _FREEZE = units.insert(), insert(frozen_settings).on_conflict_do_nothing()


class Study:
    def __init__(self, workspace: Workspace, connection: Connection, row: Row[Any]) -> None:
        self.workspace, self.connection, self.row = workspace, connection, row
        self.id: int = row.id
        self.name: str = row.name
        self.blobs = workspace.blobs(row.id)

    @classmethod
    def by_id(cls, workspace: Workspace, connection: Connection, study_id: int) -> Self:
        return cls(workspace, connection, connection.execute(_BY_ID, {"study_id": study_id}).one())

    @classmethod
    def by_name(cls, workspace: Workspace, connection: Connection, name: str | None) -> Self:
        """Without a name, return the study that was started or resumed last."""
        query = select(studies).order_by(studies.c.started_at.desc(), studies.c.id.desc())
        row = connection.execute(query if name is None else query.filter_by(name=name)).first()
        if row is not None:
            return cls(workspace, connection, row)
        if name is None:
            raise InputError(f"{workspace.path} has no study yet. Start one with 'kinlore train'.")
        advice = suggestion(name, study_names(connection))
        raise InputError(f"There is no study {brief(name)} in {workspace.path}.{advice}")

    @cached_property
    def settings(self) -> Settings:
        return Settings(**self.row.settings)

    @cached_property
    def facts(self) -> EnvFacts:
        return EnvFacts(**self.row.facts)

    @property
    def measures(self) -> Estimates:
        return Estimates(**self.row.measures)

    def seconds_at_work(self, kind: str) -> float:
        """A first unit may spend longer on compiling than a young study has spent on all else."""
        phases: dict[str, float] = self.row.time_spent.get(kind, {})
        return sum(phases.values()) - phases.get("starting", 0)

    @property
    def recipe(self) -> EnvRecipe:
        return EnvRecipe(self.settings, self.source, self.facts)

    @property
    def source(self) -> Source:
        return Source(**self.row.source)

    @property
    def fingerprint(self) -> Fingerprint | None:
        return Fingerprint(**self.row.fingerprint) if self.row.fingerprint else None

    @property
    def baseline(self) -> Baseline:
        return Baseline(**self.row.baseline or {})

    @property
    def has_corpus(self) -> bool:
        return self.settings.corpus.enabled and self.row.replays

    @property
    def open_generation(self) -> int:
        return self.row.generation + 1

    @property
    def is_out_of_time(self) -> bool:
        limit = self.row.settings.get("max_seconds")
        return limit is not None and self.row.seconds >= limit

    def update(self, **values: Any) -> None:
        self.row = self.connection.execute(_UPDATE, values | {"study_id": self.id}).one()
        for cached in {"settings", "facts"} & set(values) | {"_frozen"}:
            self.__dict__.pop(cached, None)

    def count_time(self) -> None:
        """Once its time is up, a study ends as soon as it has an agent."""
        if self.row.state != "running":
            return
        now = self.workspace.clock()
        self.update(seconds=self.row.seconds + max(0.0, now - self.row.active_at), active_at=now)
        # The open round stays as it is, in case the study is given more time.
        if self.is_out_of_time and (self.row.best_agent_id or self.settings.only_scouts):
            self.update(state="done")

    def notify(self, topic: str, text: str) -> None:
        """Tell the researcher something, once for each topic."""
        notice = insert(notices).values(study_id=self.id, topic=topic, text=text)
        self.connection.execute(notice.on_conflict_do_nothing())

    def add_unit(
        self, task: Task, *, start: int = 0, target: int = 0, finder: str | None = None,
        claimed_by: int | None = None,
    ) -> int:  # fmt: skip
        # The survey and the founder say what all later results are checked against.
        checkable = task.shareable and self.row.phase != "new"
        return self.connection.execute(
            _ADD_UNIT,
            {
                "study_id": self.id,
                "round": self.row.round,
                "generation": self.open_generation,
                "kind": task.kind,
                "state": "waiting",
                "start_env_steps": start,
                "target_env_steps": target,
                "steps": target - start,
                "task": task.plain(),
                "inputs": task.inputs(),
                "frozen": self._frozen,
                "finder": finder,
                "shared": self.row.served and checkable,
                "claimed_by": claimed_by,
            },
        ).lastrowid

    def refreeze(self) -> None:
        """Give the unfinished units what the user has changed on resuming."""
        unfinished = units.update().filter_by(study_id=self.id).where(units.c.state != "done")
        self.connection.execute(unfinished.values(frozen=self._frozen))

    @cached_property
    def _frozen(self) -> str:
        row = self.row
        fields = {key: getattr(row, key) for key in ("settings", "source", "facts", "fingerprint")}
        document = json.dumps(fields | {"replays": bool(row.replays and row.baseline)})
        digest = content_hash(document.encode())[:16]
        own = {"study_id": self.id, "digest": digest, "document": document}
        self.connection.execute(_FREEZE, own)
        return digest

    def set_unit_state(self, unit: int, state: str) -> None:
        self.connection.execute(units.update().filter_by(id=unit).values(state=state))

    def round_units(self) -> Sequence[Row[Any]]:
        query = select(units).filter_by(study_id=self.id, round=self.row.round).order_by(units.c.id)
        return self.connection.execute(query).all()


def study_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(studies.c.name).order_by(studies.c.id)))

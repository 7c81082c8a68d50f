"""A study as leasing sees it. Every claim reads this, so what was parsed is remembered."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from sqlalchemy import Connection, Row, Select, Text, bindparam, select, type_coerce

from kinlore.base.seeds import TRAINING, consecutive_seeds, twin_seeds
from kinlore.config import sharing
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.coordinator.store.compiled_sql import Prepared
from kinlore.coordinator.store.estimates import Estimates, needs_of
from kinlore.coordinator.store.schema import frozen_settings, studies
from kinlore.units.conf import UnitConf
from kinlore.units.kinds.base import Needs
from kinlore.units.kinds.fit import FitTask

_ASSIGNED_SEEDS = 2**16
_PLAIN = ("id", "name", "state", "served", "secret", "asynchronous")
_PARSED = ("settings", "facts", "source", "measures")
_ALL: Select[Any] = select(
    *(studies.c[name] for name in _PLAIN),
    *(type_coerce(studies.c[name], Text).label(name) for name in _PARSED),
)
_RUNNING = Prepared(_ALL.filter_by(state="running").order_by(*studies.c["lent_seconds", "id"]))
_DOCUMENTS = select(frozen_settings.c.document).filter_by(study_id=bindparam("study_id"))
_FROZEN = Prepared(_DOCUMENTS.filter_by(digest=bindparam("digest")))
_BY_ID = Prepared(_ALL.where(studies.c.id == bindparam("study_id")))


@dataclass(frozen=True, slots=True)
class StudyView:
    row: Row[Any]

    @classmethod
    def of(cls, connection: Connection, study_id: int) -> Self:
        return cls(_BY_ID.first(connection, study_id=study_id))

    @classmethod
    def of_running(cls, connection: Connection) -> list[Self]:
        """The study that has had the least volunteer time comes first."""
        return [cls(row) for row in _RUNNING.all(connection)]

    @property
    def settings(self) -> Settings:
        return _parse(Settings, self.row.settings)

    @property
    def facts(self) -> EnvFacts:
        return _parse(EnvFacts, self.row.facts)

    @property
    def shared(self) -> sharing.Shared:
        """What an untrusted host is told."""
        return _shared(self.row.settings, self.row.source)

    @property
    def measures(self) -> Estimates:
        return _parse(Estimates, self.row.measures)

    def needs(self, kind: str) -> Needs:
        return _needs(kind, self.row.settings, self.row.facts, self.row.measures)

    def needs_of(self, unit: Row[Any]) -> Needs:
        if unit.kind == "fit":
            return FitTask(**unit.task).own_needs(self.settings)
        return self.needs(unit.kind)

    def conf(self, connection: Connection, unit: Row[Any], *, trusted: bool) -> UnitConf:
        """An untrusted host gets only what may be shared."""
        row = self.row
        frozen = _parse_frozen(
            _FROZEN.scalar(connection, study_id=row.id, digest=unit.frozen), trusted
        )
        fields = {
            "study": row.name,
            "generation": unit.generation,
            "start_env_steps": unit.start_env_steps,
            "target_env_steps": unit.target_env_steps,
            "task": unit.task,
            "needs": self.needs_of(unit),
        }
        if not trusted:
            seeds = consecutive_seeds(TRAINING, _ASSIGNED_SEEDS, row.secret, unit.id)
            uses_pool = unit.kind == "learn" and frozen["facts"].twin
            seeds = twin_seeds(self.settings.seed) if uses_pool else seeds
            fields["seeds"] = seeds.start, seeds.stop
        return UnitConf.model_validate(frozen | fields)


@lru_cache(maxsize=1024)
def _parse_frozen(document: str, trusted: bool) -> dict[str, Any]:
    fields = json.loads(document)
    settings, source = Settings(**fields["settings"]), Source(**fields["source"])
    if not trusted:
        shared = sharing.shared(settings, source)
        settings, source = shared.settings, shared.source
    if known := fields.get("fingerprint") and Fingerprint(**fields["fingerprint"]):
        fields["fingerprint"] = known if trusted else known.shared()
    return fields | {"settings": settings, "source": source, "facts": EnvFacts(**fields["facts"])}


@lru_cache(maxsize=1024)
def _parse(kind: type[Record], text: str) -> Any:
    return kind.model_validate_json(text)


@lru_cache(maxsize=1024)
def _shared(settings: str, source: str) -> sharing.Shared:
    return sharing.shared(_parse(Settings, settings), _parse(Source, source))


@lru_cache(maxsize=1024)
def _needs(kind: str, settings: str, facts: str, measures: str) -> Needs:
    return needs_of(
        kind, _parse(Settings, settings), _parse(EnvFacts, facts), _parse(Estimates, measures)
    )

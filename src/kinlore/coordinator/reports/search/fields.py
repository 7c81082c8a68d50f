"""What can be searched: each kind of thing, its fields, and the columns that its results show."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, FromClause, Table, case, func, literal, select, true

from kinlore.base.errors import suggestion
from kinlore.config.keys import KEYS, flatten
from kinlore.config.settings import Hyperparameters, Settings
from kinlore.coordinator.store import host_store
from kinlore.coordinator.store.accounts import BANNED
from kinlore.coordinator.store.schema import (
    accounts,
    agents,
    attempts,
    discoveries,
    evidence,
    generations,
    hosts,
    speeds,
    studies,
    units,
)

# An `any` holds text, numbers or lists of them. `tags` is a JSON list, whose entries match singly.
Kind = Literal["text", "number", "time", "flag", "tags", "any"]
TARGETS = ("studies", "agents", "discoveries", "attempts", "hosts")
_KINDS: dict[type, Kind] = {bool: "flag", int: "number", float: "number", str: "text"}
_DEFAULTS = flatten(Settings(env="-").plain())


class Field(NamedTuple):
    kind: Kind
    value: ColumnElement[Any]


@dataclass(frozen=True)
class Target:
    table: Table
    source: FromClause
    shown: dict[str, Field]
    bare: tuple[str, ...]  # The fields that a term without one searches.
    hidden: dict[str, Field] = field(default_factory=dict)
    open_sections: tuple[str, ...] = ()  # Settings whose keys the user names.
    rows: ColumnElement[bool] = field(default_factory=true)  # Those that may be found.

    def find(self, name: str) -> Field | None:
        section, _, key = name.rpartition(".")
        if section in self.open_sections and '"' not in key:
            return Field("any", _inside(studies.c.settings, f'{section}."{key}"'))
        return self.shown.get(name) or self.hidden.get(name)

    def meant_by(self, name: str) -> list[str]:
        """Return that field, or else the settings that end in it, as `learner.lr` in `lr`."""
        return [name] if self.find(name) else [n for n in self.hidden if n.endswith(f".{name}")]

    def advice_for(self, name: str) -> str:
        if several := self.meant_by(name):
            return f" Write {' or '.join(several)}."
        advice = suggestion(name, [*self.shown, *self.hidden])
        return advice or f" Fields: {', '.join(self.shown)}."


def target_named(name: str, now: float, abandoned: Collection[int]) -> Target:
    """`abandoned` are the studies that say they run, but whose process has gone."""
    match name:
        case "studies":
            return _studies(abandoned)
        case "hosts":
            return _hosts(now)
    return {"agents": _agents, "discoveries": _discoveries, "attempts": _attempts}[name]()


def _inside(column: ColumnElement[Any], path: str) -> ColumnElement[Any]:
    return func.json_extract(column, f"$.{path}")


def _of_kind(
    kind: Kind, table: Table, *names: str, **others: ColumnElement[Any]
) -> dict[str, Field]:
    values = {name: table.c[name] for name in names} | others
    return {name: Field(kind, value) for name, value in values.items()}


_OF_STUDY = {"study": Field("text", studies.c.name), "study_id": Field("number", studies.c.id)}
_HOST_NAME = _inside(hosts.c.profile, "name")


def _studies(abandoned: Collection[int]) -> Target:
    settings = {
        key: Field(_KINDS.get(type(_DEFAULTS.get(key)), "any"), _inside(studies.c.settings, key))
        for key in KEYS
    }
    state = case((studies.c.id.in_(list(abandoned)), "paused"), else_=studies.c.state)
    shown = _of_kind("number", studies, "id") | _of_kind("text", studies, "name", state=state)
    shown |= {key: settings[key] for key in ("env", "seed")} | _of_kind("tags", studies, "tags")
    shown |= _of_kind("time", studies, created=studies.c.created_at)
    shown |= _of_kind("number", studies, "generation", steps_taken=studies.c.env_steps)
    shown |= {"generations": settings["population.generations"], "budget": settings["env_steps"]}
    shown["return"] = Field("number", _inside(agents.c.scores, "return"))
    shown["success"] = Field("number", _inside(agents.c.scores, "success"))
    last = select(generations).filter_by(study_id=studies.c.id, number=studies.c.generation)
    for name, key in (("solved", '"problems/solved"'), ("problem_count", '"problems/total"')):
        value = last.with_only_columns(_inside(generations.c.scalars, key)).scalar_subquery()
        shown[name] = Field("number", value)
    shown |= _of_kind("flag", studies, "outdated")
    return Target(
        studies,
        studies.outerjoin(agents, agents.c.id == studies.c.best_agent_id),
        shown,
        ("name", "env", "state", "tags", "description"),
        settings | {"properties.title": shown["name"], "properties.timestamp": shown["created"]},
        ("env_kwargs", "population.mutate"),
    )


def _agents() -> Target:
    scores = {name: _inside(agents.c.scores, name) for name in ("return", "success")}
    rates = {name: _inside(agents.c.hyperparameters, name) for name in Hyperparameters.model_fields}
    shown = _of_kind("number", agents, "id") | _of_kind("text", agents, "name") | _OF_STUDY
    shown |= _of_kind("number", agents, "generation", "steps_lived", **scores, **rates)
    return Target(agents, agents.join(studies), shown, ("name", "study"))


def _discoveries() -> Target:
    numbers = {"return": discoveries.c.total}
    shown = _of_kind("number", discoveries, "id", "seed", "length", "generation", **numbers)
    shown |= _of_kind("text", discoveries, "origin", "finder", "grew_from", host=attempts.c.host)
    shown |= _of_kind("number", discoveries, attempt=discoveries.c.attempt_id) | _OF_STUDY
    source = discoveries.join(studies).outerjoin(
        attempts, attempts.c.id == discoveries.c.attempt_id
    )
    return Target(discoveries, source, shown, ("study", "origin", "finder", "host"))


def _attempts() -> Target:
    seconds = attempts.c.ended_at - attempts.c.started_at
    shown = (
        _of_kind("number", attempts, "id")
        | _OF_STUDY
        | _of_kind(
            "text", units, "kind", model=func.iif(units.c.kind == "fit", units.c.finder, None)
        )
    )
    shown |= _of_kind("text", attempts, "state", "host", "cause", "blame", account=accounts.c.name)
    shown |= _of_kind("time", attempts, created=attempts.c.started_at)
    shown |= _of_kind("number", attempts, "host_id", "env_steps", "credit", seconds=seconds)
    shown |= _of_kind("number", units, "generation")
    log = select(_inside(evidence.c.record, "log")).where(evidence.c.attempt_id == attempts.c.id)
    # Outer joins, though every attempt has a unit: SQLite then starts from the newest attempt.
    source = attempts.outerjoin(units).outerjoin(studies)
    source = source.outerjoin(hosts, hosts.c.id == attempts.c.host_id).outerjoin(accounts)
    return Target(
        attempts,
        source,
        shown,
        ("study", "kind", "model", "state", "host", "account", "cause", "message", "log"),
        _of_kind("text", attempts, "message", log=log.scalar_subquery()),
    )


def _hosts(now: float) -> Target:
    state = case(
        (hosts.c.banned | (accounts.c.barred_until == BANNED), "banned"),
        (accounts.c.barred_until > now, "quarantined"),
        (~host_store.is_online(now), "away"),
        (hosts.c.rests_until > now, "resting"),
        else_=literal("online"),
    )
    own = attempts.c.host_id == hosts.c.id, attempts.c.state == "running"
    learning = speeds.c.host_id == hosts.c.id, speeds.c.kind == "learn"
    numbers = {name: _inside(hosts.c.profile, name) for name in ("slots", "memory", "disk")}
    numbers["gpus"] = func.json_array_length(hosts.c.profile, "$.gpus")
    numbers["running"] = select(func.count()).where(*own).scalar_subquery()
    numbers["speed"] = (
        select(func.avg(speeds.c.steps_per_second)).where(*learning).scalar_subquery()
    )
    names = {"name": _HOST_NAME, "account": accounts.c.name, "state": state}
    shown = _of_kind("number", hosts, "id") | _of_kind("text", hosts, **names)
    shown |= _of_kind("text", hosts, system=_inside(hosts.c.profile, "system"))
    shown |= _of_kind("number", hosts, "done", "failed", "credit", **numbers)
    shown |= _of_kind("time", hosts, seen=hosts.c.seen_at)
    return Target(hosts, hosts.outerjoin(accounts), shown, ("name", "account", "system", "state"))

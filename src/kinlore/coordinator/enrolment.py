"""Add a study, or take up one that exists."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from kinlore.base.errors import InputError, brief
from kinlore.config.defaults import from_other_settings
from kinlore.config.environment import Source
from kinlore.config.keys import flatten
from kinlore.config.resolve import ADJUSTABLE
from kinlore.config.settings import Settings
from kinlore.coordinator import breeding, endings, frontier_store, steering
from kinlore.coordinator.schema import studies, units
from kinlore.coordinator.study import FIT_PHASE, Study
from kinlore.coordinator.workspace import Workspace
from kinlore.units.probe import Probe

_GENERATIONS, _SIZE = "population.generations", "population.size"
_LEAST_LENT = select(func.min(studies.c.lent_seconds)).filter_by(state="running", served=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """The exported agent that a study begins from."""

    weights: bytes
    blob: str
    steps_lived: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Application:
    name: str
    tags: tuple[str, ...]
    settings: Settings
    identity: dict[str, Any]
    source: Source
    probe: Probe
    versions: dict[str, str]
    start: Start | None = None


def check_label(what: str, text: str) -> None:
    """Check a study's name or tag."""
    if not (isinstance(text, str) and text.strip() and text.isprintable() and len(text) <= 200):
        raise InputError(f"A {what} has 1 to 200 printable characters, unlike {brief(text)}.")


def enrol(
    workspace: Workspace, connection: Connection, application: Application, *, served: bool = False
) -> tuple[int, list[str]]:
    """Return the study's id, and what the researcher should know about resuming it."""
    now = workspace.clock()
    study_id = connection.scalar(select(studies.c.id).filter_by(name=application.name))
    if study_id is None:
        added = studies.insert().values(
            name=application.name,
            tags=list(application.tags),
            state="running",
            phase="new",
            created_at=now,
            started_at=now,
            active_at=now,
            settings=application.settings.plain(),
            identity=application.identity,
            source=application.source.plain(),
            facts=application.probe.facts.plain(),
            code=application.probe.code,
            versions=application.versions,
            # It joins the queue for hosts level with the others, not ahead of them.
            lent_seconds=connection.scalar(_LEAST_LENT) or 0,
        )
        if start := application.start:
            added = added.values(start={"blob": start.blob, "steps_lived": start.steps_lived})
        study_id = connection.execute(added.returning(studies.c.id)).scalar_one()
        if start:
            workspace.shelf(study_id).put(start.weights)
    study = Study.by_id(workspace, connection, study_id)
    if study.row.phase == FIT_PHASE:
        raise InputError(
            f"The study '{study.name}' trains supervised models. Choose another --name."
        )
    if study.row.state == "cancelled":
        raise InputError(
            f"The study '{study.name}' was cancelled. Choose another --name, or delete it."
        )
    size = application.settings.population.size
    grows = served and size > study.settings.population.size
    _refuse_changes(study, application, but=[_SIZE] if grows else [])
    if not (served and study.row.served):  # Whatever engine ran these is gone.
        endings.end_all(workspace, connection, units.c.study_id == study_id)
        own = units.update().filter_by(study_id=study_id).where(units.c.state != "done")
        connection.execute(own.values(shunned=None))
    remarks = _what_changed(study, application)
    code, version = application.probe.code, application.probe.facts.version
    if (code, version) != (study.row.code, study.facts.version):
        facts = study.row.facts | {"version": version}
        study.update(code=code, facts=facts, code_changed_in=study.open_generation)
        frontier_store.forget(study)
    settings = _adjusted(study, application)
    extended = settings.env_steps > study.settings.env_steps
    study.update(
        settings=settings.plain(),
        tags=list(dict.fromkeys([*study.row.tags, *application.tags])),
        source=application.source.plain(),
        served=served,
        secret=study.row.secret or (secrets.token_hex(16) if served else None),
    )
    if grows:
        study.update(enlarge_to=size, identity=study.row.identity | {_SIZE: size})
        remarks.append(f"The population grows to {size:,} once the open generation has closed.")
        if study.row.state == "done":
            breeding.enlarge_if_asked(study)
    steering.restart(study, "done" if study.row.state == "done" and not extended else "running")
    return study_id, remarks


def _refuse_changes(study: Study, application: Application, but: Sequence[str]) -> None:
    old, new = flatten(study.settings.plain()), flatten(application.settings.plain())
    changes = [
        f"  {key}: {brief(old.get(key))} in the study, {brief(new.get(key))} now"
        for key in sorted({*study.row.identity, *application.identity} - set(but))
        if study.row.identity.get(key) != application.identity.get(key)
        and old.get(key) != new.get(key)
    ]
    if application.start and application.start.blob != (study.row.start or {}).get("blob"):
        changes.append("  --from: the study did not start from this agent")
    if changes:
        raise InputError(
            f"The study '{study.name}' exists with other settings:\n" + "\n".join(changes)
            + "\nChoose another --name, or give the same settings to resume it."
        )  # fmt: skip
    old_facts, new_facts = study.facts, application.probe.facts
    if any(
        getattr(old_facts, key) != getattr(new_facts, key) for key in ("parts", "action", "masks")
    ):
        raise InputError(
            f"The spaces or action masks of {study.settings.env} have changed since the study "
            f"'{study.name}' began, so its agents no longer fit. Start a new study with --name."
        )


def _what_changed(study: Study, application: Application) -> list[str]:
    remarks = []
    old, new = study.row.code, application.probe.code
    if modules := sorted(name for name in {*old, *new} if old.get(name) != new.get(name)):
        remarks.append(
            f"Your code has changed since this study last ran ({', '.join(modules)}). It goes on "
            "with the new code; to start afresh, give another --name."
        )
    if (before := study.facts.version) != (now := application.probe.facts.version):
        remarks.append(f"This study last ran with {before}, and {now} is installed now.")
    return remarks


def _adjusted(study: Study, application: Application) -> Settings:
    """Take the adjustable settings, and fit the number of generations to a new budget."""
    old, new = study.settings, application.settings
    update = {key: getattr(new, key) for key in ADJUSTABLE}
    extra = new.env_steps - old.env_steps
    if extra == 0 or (extra < 0 and study.row.state == "done"):
        return old.model_copy(update=update | {"env_steps": old.env_steps})
    generations = math.ceil(old.population.generations * new.env_steps / old.env_steps)
    if extra > 0 and _GENERATIONS not in application.identity:
        more = from_other_settings(old.model_copy(update={"env_steps": extra}))[_GENERATIONS]
        generations = old.population.generations + more
    # A generation under way was sized for the old budget, so one more must follow it.
    generations = max(generations, study.open_generation + (study.row.state != "done"))
    population = old.population.model_copy(update={"generations": min(generations, 1_000_000)})
    return old.model_copy(update=update | {"population": population})

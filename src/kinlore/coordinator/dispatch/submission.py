"""Add a study, or take up one that exists."""

import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, func, select

from kinlore.base.errors import InputError, brief
from kinlore.config.defaults import from_other_settings
from kinlore.config.environment import Source
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.keys import flatten
from kinlore.config.resolve import ADJUSTABLE
from kinlore.config.settings import MAX_GENERATIONS, Settings
from kinlore.coordinator.dispatch import admin, transitioner
from kinlore.coordinator.schedules import handover, limits
from kinlore.coordinator.schedules.registry import settle
from kinlore.coordinator.store import corpus_store, problems, unit_store
from kinlore.coordinator.store.schema import studies, units
from kinlore.coordinator.store.study import FIT_PHASE, Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.corpus.discovery import Discovery
from kinlore.units.runners.probe import Probe

_GENERATIONS, _SIZE = "population.generations", "population.size"
_LIMITS = ("stop_at", "max_seconds", "open_budget")
_LEAST_LENT = select(func.min(studies.c.lent_seconds)).filter_by(state="running", served=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class Start:
    """The exported agent that a study begins from."""

    weights: bytes
    blob: str
    steps_lived: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """An environment as it is now, and the studies that make it alike: names by ids."""

    fingerprint: Fingerprint
    same: dict[int, str] = field(default_factory=dict)
    other: dict[int, str] = field(default_factory=dict)  # It behaved differently for these.
    twin_matches: bool = True  # Still, for those that are the same.


@dataclass(frozen=True, slots=True, kw_only=True)
class Submission:
    name: str
    tags: tuple[str, ...]
    settings: Settings
    identity: dict[str, Any]
    source: Source
    probe: Probe
    problem: Problem
    versions: dict[str, str]
    start: Start | None = None
    demonstrations: tuple[Discovery, ...] = ()
    remarks: tuple[str, ...] = ()
    preset_stop: bool = False  # Whether `stop_at` is a preset's, and not the user's.


def check_label(what: str, text: str) -> None:
    """Check a study's name or tag."""
    if not (isinstance(text, str) and text.strip() and text.isprintable() and len(text) <= 200):
        raise InputError(f"A {what} has 1 to 200 printable characters, unlike {brief(text)}.")


def submit_study(
    workspace: Workspace, connection: Connection, submission: Submission, *, served: bool = False
) -> tuple[int, list[str]]:
    """Return the study's id, and what the researcher should know about resuming it."""
    now = workspace.clock()
    study_id = connection.scalar(select(studies.c.id).filter_by(name=submission.name))
    if study_id is None:
        trial = submission.probe.facts.trial
        added = studies.insert().values(
            name=submission.name,
            tags=list(submission.tags),
            state="running",
            phase="new",
            created_at=now,
            started_at=now,
            active_at=now,
            settings=submission.settings.plain(),
            identity=submission.identity,
            source=submission.source.plain(),
            facts=submission.probe.facts.plain(),
            code=submission.probe.code,
            fingerprint=submission.problem.fingerprint.plain(),
            replay_steps=submission.problem.fingerprint.steps + (trial.steps if trial else 0),
            versions=submission.versions,
            # It joins the queue for hosts level with the others, not ahead of them.
            lent_seconds=connection.scalar(_LEAST_LENT) or 0,
        )
        if start := submission.start:
            added = added.values(start={"blob": start.blob, "steps_lived": start.steps_lived})
        study_id = connection.execute(added.returning(studies.c.id)).scalar_one()
    study = Study.by_id(workspace, connection, study_id)
    if study.row.phase == FIT_PHASE:
        raise InputError(
            f"The study '{study.name}' trains supervised models. Choose another --name."
        )
    if study.row.state == "cancelled":
        raise InputError(
            f"The study '{study.name}' was cancelled. Choose another --name, or delete it."
        )
    size = submission.settings.population.size
    grows = served and size > study.settings.population.size
    _refuse_changes(study, submission, but=[_SIZE] if grows else [])
    if not (served and study.row.served):  # Whatever engine ran these is gone.
        transitioner.end_all(workspace, connection, units.c.study_id == study_id)
        own = units.update().filter_by(study_id=study_id).where(units.c.state != "done")
        connection.execute(own.values(shunned=None))
    remarks = _what_changed(study, submission)
    problem, probe = submission.problem, submission.probe
    record_verdicts(workspace, connection, problem, submission.source, probe)
    study = Study.by_id(workspace, connection, study_id)
    _adopt(study, problem, probe)
    settle(study)
    old, settings = study.settings, _adjusted(study, submission)
    extended = settings.env_steps > old.env_steps
    extended |= any(getattr(settings, key) != getattr(old, key) for key in _LIMITS)
    study.update(
        settings=settings.plain(),
        tags=list(dict.fromkeys([*study.row.tags, *submission.tags])),
        source=submission.source.plain(),
        served=served,
        secret=study.row.secret or (secrets.token_hex(16) if served else None),
    )
    settle(study)
    if study.row.asynchronous and not served:
        unit_store.call_off(study, units.c.shared)
    if grows:
        study.update(identity=study.row.identity | {_SIZE: size})
        handover.enlarge(study, size)
    if submission.start:  # On resuming too, which mends a lost one.
        study.blobs.put(submission.start.weights)
    is_done = study.row.state == "done" and not extended
    if corpus_store.add_imports(study, submission.demonstrations) and is_done:
        remarks.append(
            "The study is done, so it takes a larger env_steps to use the demonstrations."
        )
    admin.restart(study, "done" if is_done else "running")
    study.count_time()
    return study_id, [*submission.remarks, *remarks]


def _has_finished(study: Study) -> bool:
    """One that ran out of time is done too, but may have a generation open."""
    return study.row.state == "done" and study.row.phase == "score"


def _refuse_changes(study: Study, submission: Submission, but: Sequence[str]) -> None:
    old, new = flatten(study.settings.plain()), flatten(submission.settings.plain())
    changes = [
        f"  {key}: {brief(old.get(key))} in the study, {brief(new.get(key))} now"
        for key in sorted({*study.row.identity, *submission.identity} - set(but))
        if study.row.identity.get(key) != submission.identity.get(key)
        and old.get(key) != new.get(key)
    ]
    if submission.start and submission.start.blob != (study.row.start or {}).get("blob"):
        changes.append("  --from: the study did not start from this agent")
    if changes:
        raise InputError(
            f"The study '{study.name}' exists with other settings:\n" + "\n".join(changes)
            + "\nChoose another --name, or give the same settings to resume it."
        )  # fmt: skip
    if study.id in submission.problem.other:
        raise InputError(
            f"{study.settings.env} has changed since the study '{study.name}' began: it behaves "
            "differently, so it is another problem. Undo the change to resume, or choose another "
            "--name. To start from its best agent, export that and pass it with --from."
        )


def record_verdicts(
    workspace: Workspace, connection: Connection, problem: Problem, source: Source, probe: Probe
) -> None:
    """A study of another folder's environment is left alone, since that may not have changed."""
    has_data = any(not name.endswith(".py") for name in problem.fingerprint.files)
    for study_id in connection.scalars(
        select(studies.c.id).where(studies.c.id.in_([*problem.same, *problem.other]))
    ).all():
        study = Study.by_id(workspace, connection, study_id)
        own = study.source
        if own.folders != source.folders or (has_data and own.cwd not in (None, source.cwd)):
            continue
        if study_id in problem.same:
            study.update(source=source.plain())
            _adopt(study, problem, probe)
        else:
            problems.outdate(study)


def _adopt(study: Study, problem: Problem, probe: Probe) -> None:
    problems.adopt(study, problem.fingerprint, probe.facts.version, problem.twin_matches)
    study.update(code=probe.code)


def _what_changed(study: Study, submission: Submission) -> list[str]:
    remarks, before, now = [], study.fingerprint, submission.problem.fingerprint
    old = before.files if before else {}
    if edited := [
        name for name in old if name in now.files and old[name].digest != now.files[name].digest
    ]:
        remarks.append(
            f"{', '.join(edited[:5])} changed since this study last ran. What it has played shows "
            "no difference, so it goes on."
        )
    if (version := study.facts.version) != (installed := submission.probe.facts.version):
        remarks.append(f"This study last ran with {version}, and {installed} is installed now.")
    if submission.problem.other and not submission.problem.same:
        remarks.append(
            f"{study.settings.env} behaves differently than it did for "
            f"'{next(iter(submission.problem.other.values()))}', so this is a new study."
        )
    return remarks


def _adjusted(study: Study, submission: Submission) -> Settings:
    """Take the adjustable settings, and fit the number of generations to a new budget."""
    old, new = study.settings, submission.settings
    update = {key: getattr(new, key) for key in ADJUSTABLE} | new.arguments
    if submission.preset_stop and old.stop_at is None:  # It began without one.
        update["stop_at"] = None
    extra = new.env_steps - old.env_steps
    # An open budget has grown as far as the time allowed.
    stays = new.open_budget or limits.ended_by(study) == "env_steps"
    if extra == 0 or (extra < 0 and stays):
        return old.model_copy(update=update | {"env_steps": old.env_steps})
    generations = math.ceil(old.population.generations * new.env_steps / old.env_steps)
    if extra > 0 and _GENERATIONS not in submission.identity:
        more = from_other_settings(old.model_copy(update={"env_steps": extra}), study.facts)
        generations = old.population.generations + more[_GENERATIONS]
    # A generation under way was sized for the old budget, so one more must follow it.
    generations = max(generations, study.open_generation + (not _has_finished(study)))
    population = old.population.model_copy(
        update={"generations": min(generations, MAX_GENERATIONS)}
    )
    return old.model_copy(update=update | {"population": population})

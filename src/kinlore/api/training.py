"""From a request to finished studies."""

import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kinlore.api.locate import locate
from kinlore.api.progress import Monitor, PlainLines, View
from kinlore.api.start import read_founder
from kinlore.base import system
from kinlore.base.errors import InputError, WorkError, brief
from kinlore.config.request import Request, read_request
from kinlore.config.resolve import check, default_name, identity, resolve
from kinlore.coordinator.enrolment import Application, check_label, enrol
from kinlore.coordinator.status import Status, read_status
from kinlore.coordinator.study import Study
from kinlore.coordinator.workspace import Workspace
from kinlore.engines.local import run_locally
from kinlore.envs.batch import EnvRecipe
from kinlore.worker.alone import check_device_alone, probe_alone

MAX_WORKERS = 1024
MAX_TAGS = 100
_PACKAGES = ("kinlore", "torch", "numpy", "gymnasium", "minigrid", "ale-py")


def train(
    study: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str] = "runs",
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    name: str | None = None,
    tags: Sequence[str] = (),
    start_from: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> Status:
    """Run a study to its end, and return its status. The same call again resumes it.

    `study` is a preset, a Gymnasium id, `module:Id`, `module:function` or a YAML file.
    `settings` may be nested or dotted, and `start_from` is an exported agent. Raises InputError
    for a wrong request, and WorkError if the study fails. With `quiet`, only warnings are printed.
    """
    request, view = read_request(study, settings, seed), PlainLines(quiet=quiet)
    if request.notice:
        view.warn(request.notice)
    start = None if start_from is None else Path(start_from)
    applications = apply(request, Path(workspace), name=name, tags=tags, start_from=start)
    try:
        (status,) = run_studies(applications, Path(workspace), workers, view)
    except KeyboardInterrupt as interruption:
        interruption.add_note("The work so far is kept. The same call resumes it.")
        raise
    if status.error:
        raise WorkError(status.error)
    return status


def apply(
    request: Request,
    workspace: Path | None,
    *,
    name: str | None = None,
    tags: Sequence[str] = (),
    seeds: Sequence[int] = (),
    start_from: Path | None = None,
) -> list[Application]:
    """Check a request against its environment, and return a study for each seed. Writes nothing."""
    tags = (tags,) if isinstance(tags, str) else tuple(tags)
    if len(tags) > MAX_TAGS:
        raise InputError(f"A study takes up to {MAX_TAGS} tags, not {len(tags)}.")
    for tag in tags:
        check_label("tag", tag)
    founder = read_founder(start_from) if start_from else None
    common = founder.settings(request.given) if founder else request.given
    variants = [common | {"seed": seed} for seed in seeds] or [common]
    unresolved, *_ = [check(given) for given in variants]
    if name is not None:
        check_label("name", name)
    source = locate(unresolved, request.folder, workspace)
    probe, versions = probe_alone(unresolved, source), _versions()
    start = founder.start(probe.facts, unresolved.env) if founder else None
    origin = {"--from": start.blob} if start else {}
    applications = []
    for given in variants:
        settings, departures = resolve(given, probe.facts), identity(given, probe.facts)
        own_name = f"{name}-s{settings.seed}" if name and seeds else name
        applications.append(
            Application(
                name=own_name or default_name(request.label, settings.seed, departures | origin),
                tags=tags,
                settings=settings,
                identity=departures,
                source=source,
                probe=probe,
                versions=versions,
                start=start,
            )
        )
    return applications


def run_studies(
    applications: Sequence[Application], path: Path, workers: int | None, view: View
) -> list[Status]:
    if workers is not None and (type(workers) is not int or not 1 <= workers <= MAX_WORKERS):
        raise InputError(
            f"workers must be a whole number from 1 to {MAX_WORKERS}, not {brief(workers)}."
        )
    slots, first = workers or system.usable_cores(), applications[0]
    learner = first.settings.learner
    if learner.device.startswith("cuda"):
        check_device_alone(EnvRecipe(first.settings, first.source, first.probe.facts))
    if learner.processes > slots:
        view.warn(
            f"learner.processes is {learner.processes}, but a unit gets no more cores than there "
            f"are workers, so it runs {slots}."
        )
    with Workspace(path, create=True) as workspace:
        with ExitStack() as holds:
            for application in applications:
                holds.enter_context(workspace.holding(application.name))
            with workspace.database.writing() as connection:
                enrolled = [
                    enrol(workspace, connection, application) for application in applications
                ]
            ids = [study_id for study_id, _ in enrolled]
            for remark in dict.fromkeys(remark for _, remarks in enrolled for remark in remarks):
                view.warn(remark)
            run_locally(workspace, ids, slots, Monitor(workspace, ids, slots, view).report)
        with workspace.database.reading() as connection:
            return [read_status(Study.by_id(workspace, connection, study_id)) for study_id in ids]


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions

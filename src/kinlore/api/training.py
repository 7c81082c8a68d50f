"""From a request to finished studies."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kinlore.api.callback import Callback, calling_back
from kinlore.api.demonstrations import read_demonstrations
from kinlore.api.design_files import with_stored_targets
from kinlore.api.earlier import as_begun, given_for
from kinlore.api.locate import locate
from kinlore.api.memory_hint import memory_hint
from kinlore.api.naming import salted, with_default_name
from kinlore.api.problem import identify, recheck
from kinlore.api.progress import Monitor, PlainLines, View
from kinlore.api.warm_start import read_warm_start
from kinlore.base.errors import InputError, WorkError, brief
from kinlore.base.extras import require_extra
from kinlore.base.platform import system
from kinlore.config.design import problem_seeds
from kinlore.config.request import Request, read_request
from kinlore.config.resolve import check, resolve
from kinlore.config.settings import Settings
from kinlore.coordinator.dispatch.submission import Submission, check_label, submit_study
from kinlore.coordinator.reports.status import Status, read_status
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.engines.code_archive import pack_code
from kinlore.engines.local import run_locally
from kinlore.envs.batch import EnvRecipe
from kinlore.worker.host_info import package_versions
from kinlore.worker.slot_process import keep_spares, spare_processes
from kinlore.worker.standalone import Prober, check_device_alone, probe_alone

MAX_WORKERS = 1024
MAX_TAGS = 100
_APART = (
    "Each copy of the vector environment is stepped in an instance of its own, which is slower. "
    "To be stepped together, it must take num_envs, keep its state in NumPy arrays, draw at random "
    "only to reset, and have no wrappers."
)

_Run = Callable[[Workspace, Sequence[int]], None]


def train(
    study: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str] = "runs",
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    name: str | None = None,
    tags: Sequence[str] = (),
    start_from: str | os.PathLike[str] | None = None,
    demonstrations: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    quiet: bool = False,
    engine: str = "local",
    address: str | None = None,
    callback: Callback | None = None,
) -> Status:
    """Run a study to its end, and return its status. The same call again resumes it.

    `study` is a preset, a Gymnasium id, `module:Id`, `module:function` or a YAML file.
    `settings` may be nested or dotted, `start_from` is an exported agent, and `demonstrations`
    a corpus file or a policy as `module:function`. With `quiet`, only warnings are printed.
    `callback` gets the status after each generation, and pauses the study by returning False.
    Raises InputError for a wrong request, and WorkError if the study fails.
    The engine "ray" uses the cluster that this process has joined, or that at `address`.
    """
    check_engine(engine, address)
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of the status, not {brief(callback)}.")
    request, view = read_request(study, settings, seed), PlainLines(quiet=quiet)
    if request.notice:
        view.warn(request.notice)
    start, shown = (None if file is None else Path(file) for file in (start_from, demonstrations))
    path = Path(workspace)
    try:
        with spare_processes():
            submissions = apply(
                request, path, name=name, tags=tags, start_from=start, demonstrations=shown,
                slots=slots_here(workers, engine),
            )  # fmt: skip
            (status,) = run_studies(submissions, path, workers, view, engine, address, callback)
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
    demonstrations: Path | None = None,
    slots: int = 0,
) -> list[Submission]:
    """Check a request against its environment, and return a study for each seed. Writes nothing.

    `slots` says how many will run them here, so that their processes can start meanwhile.
    """
    tags = (tags,) if isinstance(tags, str) else tuple(tags)
    if len(tags) > MAX_TAGS:
        raise InputError(f"A study takes up to {MAX_TAGS} tags, not {len(tags)}.")
    for tag in tags:
        check_label("tag", tag)
    request = with_stored_targets(request)
    founder = read_warm_start(start_from) if start_from else None
    common = given_for(request, workspace, name, seeds, founder)
    variants = [common | {"seed": seed} for seed in seeds] or [common]
    unresolved, *_ = [check(given) for given in variants]
    if name is not None:
        check_label("name", name)
    source = locate(unresolved, request.folder, workspace)
    spares = min(slots, 1 if unresolved.plain_ppo else unresolved.population.size * len(variants))
    keep_spares(max(spares, 1))
    with Prober() as prober:
        probe, versions = prober.probe(unresolved, source), package_versions()
        problem = identify(prober, unresolved, source, probe, workspace)
        if problem.fingerprint.steps:  # Or it has hung once already.
            probe = prober.tried(probe, unresolved, source)
        # The user's own code gets a new process, where no hook notes the files that it opens.
        if not problem.fingerprint.files:
            prober.release()
    keep_spares(spares)
    if unresolved.designs:
        problem_seeds(unresolved, probe.facts)  # Refuses those that the environment lacks.
    start = founder.start(probe.facts, unresolved.env) if founder else None
    origin = {"--from": start.blob} if start else {}
    if founder:
        facts = probe.facts.for_network_of(founder.saved.header.facts)
        probe = probe.model_copy(update={"facts": facts})
    shown = None
    if demonstrations:
        recipe = EnvRecipe(resolve(variants[0], probe.facts), source, probe.facts)
        shown = read_demonstrations(demonstrations, recipe)
        origin |= {"--demonstrations": shown.digest}
    submissions = []
    for given in variants:
        own_name = f"{name}-s{check(given).seed}" if name and seeds else name
        begun, departures = as_begun(probe, given, request.label, own_name, problem, workspace)
        submission = Submission(
            name=own_name or "",
            tags=tags,
            settings=resolve(given, begun.facts),
            identity=departures,
            source=source,
            probe=begun,
            problem=problem,
            versions=versions,
            start=start,
            demonstrations=shown.discoveries if shown else (),
            remarks=(shown.warnings if shown else ()) + (_APART,) * (probe.facts.vector == "apart"),
            preset_stop=request.preset_stop,
        )
        submissions.append(
            submission if own_name else with_default_name(submission, request.label, origin)
        )
    return submissions


def resolved(request: Request, workspace: Path) -> Settings:
    """Return a request's settings in full."""
    request = with_stored_targets(request)
    unresolved = check(request.given)
    source = locate(unresolved, request.folder, workspace)
    return resolve(request.given, probe_alone(unresolved, source).facts)


def check_engine(engine: str, address: str | None) -> None:
    if engine not in ("local", "ray"):
        raise InputError(
            f"--engine cannot be {brief(engine)}. It is local or ray; for other people's "
            "computers, use submit and serve."
        )
    if engine == "local" and address is not None:
        raise InputError("--address names a Ray cluster, so it needs --engine ray.")
    if engine == "ray":
        require_extra("ray", "--engine ray")


def check_workers(workers: int | None) -> None:
    if workers is not None and (type(workers) is not int or not 1 <= workers <= MAX_WORKERS):
        raise InputError(
            f"workers must be a whole number from 1 to {MAX_WORKERS}, not {brief(workers)}."
        )


def slots_here(workers: int | None, engine: str = "local") -> int:
    check_workers(workers)
    return (workers or min(system.usable_cores(), MAX_WORKERS)) * (engine == "local")


def run_studies(
    submissions: Sequence[Submission], path: Path, workers: int | None, view: View,
    engine: str = "local", address: str | None = None, callback: Callback | None = None,
) -> list[Status]:  # fmt: skip
    check_workers(workers)
    first = submissions[0]
    with ExitStack() as opened:
        if engine == "ray":
            run = opened.enter_context(_on_ray(first, workers, view, address))
        else:
            run = _here(first, workers, view)
        workspace = opened.enter_context(Workspace(path, create=True))
        submissions = salted(submissions, workspace)
        with ExitStack() as holds:
            for submission in submissions:
                holds.enter_context(workspace.holding(submission.name))
            with workspace.database.writing() as connection:
                submitted = [submit_study(workspace, connection, each) for each in submissions]
            ids = [study_id for study_id, _ in submitted]
            for remark in dict.fromkeys(remark for _, remarks in submitted for remark in remarks):
                view.warn(remark)
            with calling_back(workspace, callback):
                run(workspace, ids)
        with workspace.database.reading() as connection:
            studies = [Study.by_id(workspace, connection, study_id) for study_id in ids]
            for hint in filter(None, map(memory_hint, studies)):
                view.warn(hint)
            return list(map(read_status, studies))


def _here(first: Submission, workers: int | None, view: View) -> _Run:
    slots, learner = slots_here(workers), first.settings.learner
    if learner.device.startswith("cuda"):
        check_device_alone(EnvRecipe(first.settings, first.source, first.probe.facts))
    if learner.processes > slots:
        view.warn(
            f"learner.processes is {learner.processes}, but a unit gets no more cores than there "
            f"are workers, so it runs {slots}."
        )

    def run(workspace: Workspace, ids: Sequence[int]) -> None:
        where = f"{slots} worker{'s' if slots > 1 else ''}"
        report = Monitor(workspace, ids, where, view).report
        run_locally(workspace, ids, slots, report)
        while recheck(workspace, ids):
            run_locally(workspace, ids, slots, report)

    return run


@contextmanager
def _on_ray(
    first: Submission, workers: int | None, view: View, address: str | None
) -> Iterator[_Run]:
    from kinlore.engines.ray_driver import Driver, connected

    archive = pack_code(first.source.folders, first.probe.code)

    def run(workspace: Workspace, ids: Sequence[int]) -> None:
        driver = Driver(
            workspace=workspace,
            study_ids=ids,
            archive=archive,
            most_slots=workers,
            wants_gpus=first.settings.learner.device != "cpu",
            warn=view.warn,
        )
        driver.run(Monitor(workspace, ids, "Ray", view).report)

    with connected(address):
        yield run

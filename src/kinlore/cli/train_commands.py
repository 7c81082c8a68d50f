"""`train` and `config`. Like the other commands they import late, so that `--help` is quick."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from kinlore.base.errors import InputError, brief
from kinlore.cli.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    Assignments,
    Demonstrations,
    NewName,
    Seeds,
    StartFrom,
    StudySeed,
    StudySpec,
    Tags,
    WorkspaceDir,
)
from kinlore.cli.output import emit, say

if TYPE_CHECKING:
    from kinlore.api.progress import View
    from kinlore.coordinator.dispatch.submission import Submission

_MOST_SEEDS = 100


def train(
    study: StudySpec,
    assignments: Assignments = None,
    seed: StudySeed = None,
    seeds: Seeds = None,
    name: NewName = None,
    tags: Tags = None,
    start_from: StartFrom = None,
    demonstrations: Demonstrations = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="How many units run at once.", show_default="one for each core"),
    ] = None,
    engine: Annotated[str, Option(metavar="local|ray", help="What runs the units.")] = "local",
    address: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The Ray cluster to join.", show_default="RAY_ADDRESS"),
    ] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Run a study to its end. The same command again resumes it; a larger env_steps extends it."""
    try:
        from kinlore.worker.slot_process import spare_processes

        with spare_processes():
            from kinlore.api.training import check_engine, run_studies, slots_here
            from kinlore.cli.summary import describe_status, next_steps

            check_engine(engine, address)
            submissions = read_submissions(
                study, assignments, seed, seeds, name, tags, start_from, demonstrations, workspace,
                slots_here(workers, engine),
            )  # fmt: skip
            with _open_view() as view:
                statuses = run_studies(submissions, workspace, workers, view, engine, address)
    except KeyboardInterrupt:
        from kinlore.base.platform.system import shell_line

        command = shell_line(["kinlore", *sys.argv[1:]])
        say(
            f"\nInterrupted; the work so far is kept. To resume, run the same command:\n  {command}"
        )
        raise Exit(130) from None

    failed = [status for status in statuses if status.error]
    text = "\n" + "\n\n".join(map(describe_status, statuses))
    text += "" if failed else "\n\n" + next_steps(statuses, workspace)
    documents = [status.plain() for status in statuses]
    emit({"studies": documents} if seeds else documents[0], text, as_json)
    for status in failed:
        say(f"\nThe study {status.name} failed. {status.error}")
    if failed:
        say("The work so far is kept. Once the cause is fixed, the same command resumes it.")
        raise Exit(1)


def config(
    study: StudySpec,
    assignments: Assignments = None,
    seed: StudySeed = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Print a study's settings in full, as a study file, and run nothing."""
    from kinlore.api.training import resolved
    from kinlore.config.request import parse_assignments, read_request
    from kinlore.config.resolve import check
    from kinlore.config.yaml_text import to_yaml

    request = read_request(study, parse_assignments(assignments or []), seed)
    unresolved = check(request.given)
    if request.notice:
        say(request.notice)
    try:
        settings = resolved(request, workspace).plain()
    except InputError as error:
        if not request.notice:
            raise
        # A PyTorchRL file may name an environment that only PyTorchRL registers.
        say(f"Warning: the defaults shown are the general ones, and train would stop: {error}")
        settings = unresolved.plain()
    emit(settings, to_yaml(settings).rstrip(), as_json)


def read_submissions(
    study: str, assignments: list[str] | None, seed: int | None, seeds: str | None,
    name: str | None, tags: list[str] | None, start_from: Path | None,
    demonstrations: Path | None, workspace: Path, slots: int = 0,
) -> "list[Submission]":  # fmt: skip
    from kinlore.api.training import apply
    from kinlore.config.request import parse_assignments, read_request

    changes = parse_assignments(assignments or [])
    if seeds is not None and (seed is not None or "seed" in changes):
        raise InputError("Give a seed or --seeds, not both.")
    request = read_request(study, changes, seed)
    if request.notice:
        say(request.notice)
    return apply(
        request,
        workspace,
        name=name,
        tags=tags or (),
        seeds=_parse_seeds(seeds),
        start_from=start_from,
        demonstrations=demonstrations,
        slots=slots,
    )


def _open_view() -> "AbstractContextManager[View]":
    from kinlore.api.progress import PlainLines

    if not (sys.stderr and sys.stderr.isatty()):
        return nullcontext(PlainLines())
    from kinlore.cli.live import open_view

    return open_view()


def _parse_seeds(text: str | None) -> list[int]:
    try:
        seeds = [] if text is None else [int(word) for word in text.split(",")]
    except ValueError:
        raise InputError(
            f"--seeds takes whole numbers, such as 1,2,3, not {brief(text)}."
        ) from None
    if len(set(seeds)) < len(seeds) or len(seeds) > _MOST_SEEDS:
        raise InputError(f"--seeds takes up to {_MOST_SEEDS} seeds, with none repeated.")
    return seeds

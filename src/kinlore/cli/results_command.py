"""`results` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kinlore.base.errors import InputError, brief
from kinlore.cli.options import (
    DEFAULT_WORKSPACE,
    AgentName,
    AsJson,
    Assignments,
    EpisodeSeed,
    WorkspaceDir,
)
from kinlore.cli.output import emit, say

if TYPE_CHECKING:
    from kinlore.api.evaluation import Evaluator

_Episodes = Annotated[
    int | None,
    Option(metavar="N", min=1, max=1_000_000, help="Episodes for each agent.", show_default="100"),
]
_Deterministic = Annotated[
    bool, Option("--deterministic", help="Take the most likely action; do not sample.")
]
_Baseline = Annotated[
    str | None,
    Option(metavar="MODULE:FUNCTION", help="Your own policy, to play the same episodes."),
]


def evaluate(
    name: Annotated[
        str | None,
        Argument(metavar="[STUDY]", help="A study or a group of seeds.", show_default="the latest"),
    ] = None,
    episodes: _Episodes = None,
    agent: AgentName = None,
    seed: EpisodeSeed = None,
    deterministic: _Deterministic = False,
    assignments: Assignments = None,
    baseline: _Baseline = None,
    study: Annotated[str | None, Option(metavar="NAME", help="The same as STUDY.")] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Score an agent or a group of seeds afresh in the real environment, with a 95% interval."""
    from kinlore.api.results import evaluate_named
    from kinlore.cli.results_text import describe_evaluation

    if name and study:
        raise InputError("Name the study once: as STUDY, or with --study.")
    evaluator = _evaluator(episodes, seed, deterministic, assignments, baseline)
    result = evaluate_named(workspace, name or study, agent, evaluator)
    _warn(result)
    emit(result, describe_evaluation(result), as_json)


def results(
    studies: Annotated[
        list[str] | None,
        Argument(metavar="[STUDY]...", help="Studies or groups.", show_default="all"),
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write curves and scores as CSV.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the curves as PNG, SVG or PDF.")
    ] = None,
    metric: Annotated[str, Option(metavar="NAME", help="What the curves show.")] = "return",
    against: Annotated[str, Option(metavar="steps|seconds", help="Their other axis.")] = "steps",
    episodes: _Episodes = None,
    seed: EpisodeSeed = None,
    deterministic: _Deterministic = False,
    assignments: Assignments = None,
    baseline: _Baseline = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Compare studies, grouped over seeds with 95% intervals.

    With --episodes, --seed, --deterministic, --set or --baseline, also score them afresh. For
    held-out instances: --set env_kwargs.NAME=VALUE.
    """
    from kinlore.api.results import evaluate_groups, read_results
    from kinlore.api.tables import results_csv
    from kinlore.base.outputs import check_output, write_output
    from kinlore.cli.results_text import describe_evaluations, describe_results
    from kinlore.coordinator.reports.curves import Axes

    if against not in ("steps", "seconds"):
        raise InputError(f"--against is steps or seconds, not {brief(against)}.")
    if csv:
        check_output(csv, "results", besides=[plot])
    if plot:
        check_output(plot, "plot")
    axes = Axes(metric, "steps" if against == "steps" else "seconds")
    evaluator = _evaluator(episodes, seed, deterministic, assignments, baseline)
    groups = read_results(workspace, studies or [], axes, for_file=bool(csv or plot))
    if plot:
        from kinlore.api.plot import plot_results

        picture = plot_results(groups, plot, axes)
    document: dict[str, Any] = {"groups": [group.plain() for group in groups]}
    text, evaluated = describe_results(groups, metric), []
    if episodes or seed is not None or deterministic or assignments or baseline is not None:
        evaluated = evaluate_groups(workspace, groups, evaluator)
        document["evaluations"] = [
            found | group.model_dump(mode="json", include={"rank", "gap"})
            for group, found in evaluated
        ]
        text += "\n\n" + describe_evaluations(evaluated, assignments or [])
        for group, found in evaluated:
            _warn(found, f"{group.label}: ")
    if plot:
        write_output(plot, "plot", picture)
    if csv:
        write_output(csv, "results", results_csv(groups, axes, evaluated))
    emit(document, text + "".join(f"\nWrote {file}." for file in (csv, plot) if file), as_json)


def _evaluator(
    episodes: int | None, seed: int | None, deterministic: bool, assignments: list[str] | None,
    baseline: str | None,
) -> "Evaluator":  # fmt: skip
    from kinlore.api.baselines import find_policy
    from kinlore.api.evaluation import Evaluator
    from kinlore.config.request import parse_assignments

    changes = parse_assignments(assignments or [])
    policy = None if baseline is None else find_policy(baseline)
    return Evaluator(episodes or Evaluator.episodes, seed, deterministic, changes, policy)


def _warn(found: dict[str, Any], of: str = "") -> None:
    if found["older_environment"]:
        say(
            f"{of}This is the environment as it is now. It has been edited since the agent learned."
        )
    if found["episodes_cut"]:
        say(f"Warning: {of}{found['episodes_cut']} episodes were cut off at max_episode_steps.")
    if unfinished := found.get("unfinished"):
        say(f"{of}Left out, since they are not finished: {', '.join(unfinished)}.")

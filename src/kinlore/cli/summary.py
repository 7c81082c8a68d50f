"""Statuses and results in words."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kinlore.api.supervised.report import describe_models
from kinlore.base.formatting import count, duration, number, percent
from kinlore.base.platform.system import shell_line
from kinlore.base.sizes import size
from kinlore.base.tables import table
from kinlore.cli.options import DEFAULT_WORKSPACE
from kinlore.coordinator.reports.status import AgentStatus, Status
from kinlore.coordinator.schedules.merging import MERGED
from kinlore.units.kinds import KINDS

_MOST_AGENTS_SHOWN = 20
_MOST_PHASES_SHOWN = 5


def describe_state(status: Status) -> str:
    if status.state == "paused":
        how = "'kinlore resume'" if status.served else "the same train command"
        return f"paused; {how} resumes it"
    if status.ended_by == "stop_at":
        return f"done; it reached stop_at, {status.stop_at:g}"
    if status.ended_by == "max_seconds":
        return f"done; it reached max_seconds, {status.max_seconds:g}"
    waits = status.state == "running" and status.served and not status.fleet.server_running
    return "running, once 'kinlore serve' is" if waits else status.state


def describe_status(status: Status) -> str:
    best, corpus, state = status.best, status.corpus, describe_state(status)
    if status.models:
        state = "paused; its script resumes it" if status.state == "paused" else state
        return f"Study  {status.name} ({state})\n\n{describe_models(status.models)}"
    generation = f"{status.generation} of {status.generations}, after {duration(status.seconds)}"
    steps = (
        f"{count(status.env_steps)} of {count(status.budget)} "
        f"({count(status.scout_steps)} scouting), plus {count(status.replay_steps)} replay "
        f"and {count(status.eval_steps)} evaluation"
    )
    score = best and f"{best.agent}: {describe_score(best.mean_return, best.success_rate)}"
    found = f"{corpus.discoveries:,} discoveries, best return {number(corpus.best_return)}"
    rows = [
        ["Study", f"{status.name} ({state})"],
        ["Environment", status.env],
        ["Generation", generation],
        ["Steps", steps],
        ["Best agent", score or "none"],
        ["Corpus", found if corpus.discoveries else "empty"],
    ]
    if problems := status.problems:
        spent = f"{count(status.env_steps)} of {count(status.budget)}"
        rows[2:5] = [
            ["Generation", f"{status.generation}, after {duration(status.seconds)}"],
            ["Steps", f"{spent}, plus {count(status.replay_steps)} replay"],
            ["Problems", f"{problems.solved:,} of {problems.total:,} solved"],
        ]
    if status.older_environment:
        rows.append(["Note", status.older_environment])
    if shares := _describe_time(status.time_spent):
        rows.append(["Units' time", shares])
    if status.device:
        rows.append(["Device", status.device])
    if a3c := status.a3c:
        pace = f"{a3c.updates_per_second:,.0f} updates/s, staleness {a3c.staleness:.2f}"
        rows.append(["A3C", f"{a3c.processes:g} processes, {pace}"])
    return table(rows + (_fleet_rows(status) if status.state in ("running", "paused") else []))


def _fleet_rows(status: Status) -> list[list[str]]:
    fleet, units = status.fleet, status.units
    needs = f"{size(fleet.needs.memory)} of memory and {size(fleet.needs.disk)} of disk"
    needs += f", and {size(fleet.needs.gpu_memory)} on a GPU" if fleet.needs.gpu_memory else ""
    rows = [["Can keep busy", f"{fleet.can_keep_busy:,} slots, each with {needs}"]]
    if fleet.why_no_more:
        rows += [["  No more", f"would help: {fleet.why_no_more}"]]
    if status.served:
        counts = ", ".join(f"{count:,} {state}" for state, count in units.plain().items())
        rows += [["Units", counts]]
        rows += [["Lent hosts", f"{fleet.hosts_online:,} online, {fleet.hosts_that_fit:,} fit"]]
        rows += [["  None fits", reason] for reason in fleet.why_none_fits if fleet.hosts_online]
    return rows


def _describe_time(spent: Mapping[str, Mapping[str, float]]) -> str:
    """Learning is shown by phase, and each other kind of unit as a whole."""
    seconds = dict(spent.get("learn", {}))
    seconds |= {
        KINDS[kind].label: sum(own.values()) for kind, own in spent.items() if kind != "learn"
    }
    total = sum(seconds.values())
    largest = sorted(seconds.items(), key=lambda item: -item[1])[:_MOST_PHASES_SHOWN]
    return ", ".join(f"{name} {part / total:.0%}" for name, part in largest if total)


def describe_score(mean_return: float, success_rate: float | None) -> str:
    success = "" if success_rate is None else f", success {percent(success_rate)}"
    return f"mean return {number(mean_return)}{success}"


def population_rows(
    population: Sequence[AgentStatus], most: int = _MOST_AGENTS_SHOWN
) -> list[list[str]]:
    rows = [["agent", "parent", "steps lived", "return", "success", "lr", "entropy"]]
    for agent in sorted(population, key=lambda agent: -agent.mean_return)[:most]:
        success = percent(agent.success_rate)
        is_merged = agent.agent.endswith(MERGED)
        parent = f"{len(agent.parents)} merged" if is_merged else "".join(agent.parents[:1])
        rates = [f"{agent.hyperparameters[name]:.2g}" for name in ("lr", "entropy_coef")]
        lived, score = count(agent.steps_lived), number(agent.mean_return)
        rows.append([agent.agent, parent, lived, score, success, *rates])
    return rows


def next_steps(statuses: Sequence[Status], workspace: Path) -> str:
    where = [] if workspace == DEFAULT_WORKSPACE else ["-w", str(workspace)]
    steps = [("corpus export corpus.jsonl", "save the discoveries")]
    if statuses[0].problems:
        steps = [
            ("corpus export best.csv --best", "save each problem's best"),
            ("dashboard", "see each problem's page"),
        ]
    elif len(statuses) > 1:
        steps = [("results --plot curves.png", "compare the seeds")]
    elif statuses[0].best:
        steps = [
            ("evaluate", "score the best agent afresh"),
            ("watch -o agent.gif", "see it play"),
            ("export agent.safetensors", "take it with you"),
        ]
    commands = [(["kinlore", *command.split(), *where], why) for command, why in steps]
    commands.append((["tensorboard", "--logdir", str(workspace / "tensorboard")], "see the curves"))
    rows = [[shell_line(command), f"# {why}"] for command, why in commands]
    return "Next:\n" + table(rows, indent="  ")

"""What more hosts buy: seconds to a score with 1, 8 and 32 of them, on a simulated clock.

A score counts once the study's best agent has reached it on 200 fresh episodes, which are played
off the clock. One host gets the best settings that were found for it, and more get none.
"""

import argparse
import itertools
import json
import math
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from duel import heading, row
from matplotlib.figure import Figure
from scoring import describe_machine
from simulation import Fleet, Slot
from sqlalchemy import select

from kinlore.config.request import parse_assignments
from kinlore.coordinator.dispatch.study_view import StudyView
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.schema import units
from kinlore.coordinator.store.study import Study
from kinlore.units.kinds.evaluate import EvaluateTask

EPISODES = 200
Run = dict[str, Any]


class Task(NamedTuple):
    env: str
    metric: str
    goals: tuple[float, ...]
    alone: dict[str, Any]  # The settings of a single host.
    observed: bool = False  # Whether its scouts are denied MiniGrid's hidden state.


ONE_AGENT = {"population.size": 1}
QUICK = {"learner.lr": 8e-3}
SHORT = {"env_steps": 300_000, "learner.lr": 2e-3}
SHORT |= {"population.generations": 15, "population.eval_episodes": 8}
TASKS = {
    "vault": Task("sample_envs:Vault-v0", "success", (0.9,), ONE_AGENT),
    "maze": Task("MiniGrid-ObstructedMaze-Full-v1", "success", (0.75, 0.9), ONE_AGENT),
    "observed": Task("MiniGrid-KeyCorridorS6R3-v0", "success", (0.9,), ONE_AGENT, observed=True),
    "keycorridor": Task("MiniGrid-KeyCorridorS6R3-v0", "success", (0.9,), ONE_AGENT | QUICK),
    "lander": Task("LunarLander-v3", "return", (200,), ONE_AGENT | SHORT),
}


def confirmed(study: Study, judge: Slot, metric: str) -> float:
    """Return the best agent's mean on seeds that no study plays."""
    best, own = agent_store.best(study), select(units).order_by(units.c.id.desc())
    unit = study.connection.execute(own.filter_by(kind="evaluate")).first()
    conf = StudyView.of(study.connection, study.id).conf(study.connection, unit, trusted=True)
    first = study.row.generation * EPISODES
    task = EvaluateTask(
        agent="best", checkpoint=best.checkpoint, first_seed=first, episodes=EPISODES
    )
    judge.folder.fill(conf.model_copy(update={"task": task}), study.blobs.get)
    list(judge.run())
    return statistics.fmean(judge.folder.read_manifest().episodes.get(metric, [0]))


def run(task: Task, speeds: list[float], settings: dict[str, Any], limit: float) -> Run:
    curve: list[tuple[float, float]] = []
    reached: list[float] = []
    settings = settings | ({"corpus.cell": "observation"} if task.observed else {})
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        fleet = Fleet(Path(scratch), task.env, {"max_seconds": 3600} | settings, speeds, stack)
        judge = fleet.slot("judge")

        def note(study: Study) -> None:
            score = agent_store.best(study).scores.get(task.metric, 0)
            if score >= 0.8 * task.goals[len(reached)]:
                score = confirmed(study, judge, task.metric)
                new = sum(score >= goal for goal in task.goals[len(reached) :])
                reached.extend([round(fleet.clock.now, 2)] * new)
            curve.append((round(fleet.clock.now, 2), round(score, 3)))

        fleet.workspace.on_generation = lambda _: fleet.read(note)
        fleet.clock.run(until=lambda: len(reached) == len(task.goals) or fleet.clock.now > limit)
        steps = fleet.read(lambda study: (study.row.env_steps, study.row.scout_steps))
    reached += [math.inf] * (len(task.goals) - len(reached))
    spent = {kind: round(seconds, 1) for kind, seconds in fleet.seconds.items()}
    return {"seconds": reached, "steps": steps, "spent": spent, "curve": curve}


def report(results: dict[str, dict[int, list[Run]]]) -> None:
    heading("Task", "Goal", "Hosts", "Seconds of each seed", "Median", "Sooner")
    for name, by_hosts in results.items():
        for index, goal in enumerate(TASKS[name].goals):
            seconds = {n: [run["seconds"][index] for run in runs] for n, runs in by_hosts.items()}
            fewest = statistics.median(seconds[min(seconds)])
            for hosts, own in seconds.items():
                each, median = ", ".join(f"{s:.1f}" for s in own), statistics.median(own)
                row(name, goal, hosts, each, f"{median:.1f}", f"{fewest / median:.1f}x")


def plot(results: dict[str, dict[int, list[Run]]], file: Path) -> None:
    columns, lines = min(len(results), 3), {}
    rows = math.ceil(len(results) / columns)
    figure = Figure(figsize=(3.3 * columns, 3.1 * rows), layout="constrained")
    for place, (name, by_hosts) in enumerate(results.items(), 1):
        task, axes = TASKS[name], figure.add_subplot(rows, columns, place)
        for hosts, runs in by_hosts.items():
            colour = "0.45" if hosts == 1 else "C0" if hosts <= 8 else "C1"
            for curve in filter(None, (each["curve"] for each in runs)):
                (lines[f"{hosts} host{'s' * (hosts > 1)}"],) = axes.plot(
                    *zip(*curve, strict=True), ".-", color=colour, linewidth=1, markersize=3
                )
        for goal in task.goals:
            axes.axhline(goal, color="black", linewidth=0.6, linestyle=":")
        title = task.env.rpartition(":")[2].removeprefix("MiniGrid-")
        title += ",\nobservations alone" * task.observed
        axes.set(title=title, xlabel="seconds", ylabel=task.metric, xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
        if task.metric == "success":
            axes.set_ylim(-0.03, 1.03)
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--hosts", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--limit", type=float, default=600, help="simulated seconds of one run")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--log", type=Path, default=Path("hosts.jsonl"), help="runs to keep")
    parser.add_argument("--plot", type=Path, default=Path("hosts.png"))
    options = parser.parse_args()
    options.log.touch()
    logged = {tuple(r["key"]): r for r in map(json.loads, options.log.read_text().splitlines())}
    results: dict[str, dict[int, list[Run]]] = {name: {} for name in options.tasks}
    for name, seed, hosts in itertools.product(options.tasks, options.seeds, options.hosts):
        task, key = TASKS[name], (name, hosts, seed, " ".join(options.set))
        if hosts > 8 and task.metric == "return":
            continue  # It has nothing to search for, so they would be idle.
        if key not in logged:
            settings = (task.alone if hosts == 1 else {}) | parse_assignments(options.set)
            logged[key] = {"key": key} | run(
                task, [1] * hosts, settings | {"seed": seed}, options.limit
            )
            with options.log.open("a") as log:
                print(json.dumps(logged[key]), file=log)
        results[name].setdefault(hosts, []).append(logged[key])
    print(describe_machine())
    report(results)
    plot(results, options.plot)


if __name__ == "__main__":
    main()

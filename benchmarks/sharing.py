"""What sharing, selection and merging are worth: steps to 80% success on KeyCorridorS6R3.

Steps are counted in total, and along the longest chain of units. The chain is the time that a
study takes with a host for each unit: rounds follow each other, and a round lasts as long as its
longest unit. Each study runs on one core, and several run at once.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from scoring import describe_machine
from sqlalchemy import select
from stopping import train_until

from kinlore.api.progress import Progress
from kinlore.base.platform.system import usable_cores
from kinlore.config.request import parse_assignments
from kinlore.coordinator.store.schema import generations, units
from kinlore.coordinator.store.workspace import Workspace
from kinlore.population.statistics import mean_interval

GOAL = 0.8
ARMS: dict[str, dict[str, Any]] = {
    "Full system": {},
    "8 agents": {"population.size": 8},
    "One agent, with the corpus": {"population.size": 1},
    "No selection": {"population.selection": False},
    "No merging": {"population.merge": False},
    "No sharing, no merging": {"corpus.share": False, "population.merge": False},
    "No corpus": {"corpus.enabled": False},
}
Run = dict[str, Any]


def run(arm: str, seed: int, limit: float, changes: dict[str, Any]) -> Run:
    def is_finished(study: Progress) -> bool:
        return any(g.scalars["best/success"] >= GOAL or g.env_steps >= limit for g in study.closed)

    with tempfile.TemporaryDirectory() as scratch:
        settings = ARMS[arm] | changes | {"seed": seed}
        train_until("keycorridor", settings, Path(scratch), 1, is_finished, quiet=True)
        return {"arm": arm, "seed": seed} | measure(Path(scratch))


def measure(path: Path) -> Run:
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        closed = connection.execute(select(generations).order_by(generations.c.number)).all()
        last = next((g for g in closed if g.scalars["best/success"] >= GOAL), closed[-1])
        done = connection.execute(select(units).where(units.c.generation <= last.number)).all()
    rounds = [[unit for unit in done if unit.round == n] for n in {unit.round for unit in done}]
    return {
        "reached": last.scalars["best/success"] >= GOAL,
        "success": [round(g.scalars["best/success"], 2) for g in closed[: last.number]],
        "total": last.env_steps,
        "scouting": sum(unit.manifest["env_steps"] for unit in done if unit.kind == "scout"),
        "chain": sum(max(unit.manifest["env_steps"] for unit in each) for each in rounds),
        "total_seconds": round(sum(unit.manifest["seconds"] for unit in done), 1),
        "chain_seconds": round(sum(max(u.manifest["seconds"] for u in each) for each in rounds), 1),
    }


def cell(runs: Sequence[Run], key: str, unit: float, digits: int) -> str:
    values = [run[key] / unit for run in runs]
    mean, (low, high) = statistics.fmean(values), mean_interval(values)
    if not all(run["reached"] for run in runs):
        return f"over {mean:.{digits}f}"
    return f"{mean:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def report(arms: dict[str, list[Run]]) -> None:
    print("| | Reached 80% | Total, M steps | Chain, M steps | Total, s | Chain, s |")
    print("|---" * 6 + "|")
    for arm, runs in arms.items():
        cells = [cell(runs, key, 1e6, 2) for key in ("total", "chain")]
        cells += [cell(runs, key, 1, 0) for key in ("total_seconds", "chain_seconds")]
        reached = sum(run["reached"] for run in runs)
        print(f"| {arm} | {reached} of {len(runs)} | {' | '.join(cells)} |")


def plot(arms: dict[str, list[Run]], file: Path) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    titles = {"total": "In total", "chain": "Along the longest chain of units"}
    for axes, key in zip(figure.subplots(1, 2, sharey=True), titles, strict=True):
        for place, runs in enumerate(arms.values()):
            values = [run[key] / 1e6 for run in runs]
            whole = all(run["reached"] for run in runs)
            axes.barh(place, statistics.fmean(values), 0.6, color="#9ecae1" if whole else "#dddddd")
            if whole:
                axes.hlines(place, *mean_interval(values), color="#08519c", linewidth=2)
            for each, value in zip(runs, values, strict=True):
                axes.plot(value, place + 0.2, "k." if each["reached"] else "k>", markersize=4)
        axes.set(title=titles[key], xlabel="million steps to 80% success")
        axes.set_yticks(range(len(arms)), arms)
        axes.set_ylim(len(arms) - 0.5, -0.5)
        axes.spines[["top", "right"]].set_visible(False)
    note = "Bars: means. Lines: 95% intervals. Dots: seeds. Arrows: stopped before reaching 80%."
    figure.supxlabel(note, fontsize="small")
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--limit", type=float, default=8e6, help="give up after this many steps")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="studies at once")
    parser.add_argument("--log", type=Path, default=Path("sharing.jsonl"), help="runs to keep")
    parser.add_argument("--plot", type=Path, default=Path("sharing.png"))
    options = parser.parse_args()
    options.log.touch()

    def logged() -> dict[tuple[str, int], Run]:
        runs = map(json.loads, options.log.read_text().splitlines())
        return {(run["arm"], run["seed"]): run for run in runs if run["set"] == options.set}

    def add(job: tuple[str, int]) -> None:
        result = run(*job, options.limit, parse_assignments(options.set))
        with options.log.open("a") as log:
            print(json.dumps(result | {"set": options.set}), file=log)

    jobs = [(arm, seed) for arm in options.arms for seed in options.seeds]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(add, [job for job in jobs if job not in logged()]))
    arms = {arm: [logged()[arm, seed] for seed in options.seeds] for arm in options.arms}
    print(describe_machine(), end="\n\n")
    report(arms)
    plot(arms, options.plot)


if __name__ == "__main__":
    main()

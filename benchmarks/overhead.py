"""What a study costs beyond its learners, and how that grows with its size."""

import argparse
import json
import resource
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
import timed_runs
from cases import Settings
from duel import Contender, heading, rate, row, spread, started
from scoring import describe_machine

import kinlore
from kinlore.api.agent_file import open_study
from kinlore.coordinator.reports.status import read_generations

SLOTS = 2
USEFUL = ("environment", "acting", "learning")  # In units of every kind, evaluations included.
PARTS = ("start-up", "shares", "studies", "sizes")
_CARTPOLE = {"env": "CartPole-v1"}
_LONG = _CARTPOLE | {"env_steps": 2_400_000, "population.generations": 4}
STUDIES = {
    "CartPole, the defaults": _CARTPOLE | {"env_steps": 600_000},
    "CartPole, 4 generations": _LONG,
    # The bare loops imitate nothing, so only here do both sides do the same learning.
    "CartPole, 4 generations, no corpus": _LONG | {"corpus.enabled": False},
    "A plain Python environment, the defaults": {
        "env": "sample_envs:Drift-v0",
        "env_steps": 600_000,
    },
    "KeyCorridor, the defaults": {"env": "MiniGrid-KeyCorridorS6R3-v0", "env_steps": 10_000_000},
}
# Units this small leave little but the coordinator's own work.
_TINY = _CARTPOLE | {"learner.num_envs": 4, "learner.rollout_steps": 32, "learner.epochs": 1}
_TINY |= {"population.eval_episodes": 2, "max_episode_steps": 50}
SIZES = {
    "Base": (8, 20),
    "Ten times the population": (80, 20),
    "Ten times the generations": (8, 200),
}


def bare_rate(given: Settings) -> float:
    with ExitStack() as stack:
        loop = Contender("ours:warm_loop", (given,))
        loops = [stack.enter_context(started(loop, core)) for core in range(SLOTS)]
        for seconds in (1, 6):  # The first warms up.
            for loop in loops:
                loop.ask(rate, seconds)
            total = sum(loop.answer() for loop in loops)
    return total


class Run(NamedTuple):
    steps_per_second: float  # Of learning, over the whole call less the scouts' part of it.
    steady_seconds: float  # Of all generations, at the pace of those after the first.
    peak_mib: float  # Of the coordinator's process.
    time_spent: dict[str, float]


def run_study(contender: object, given: Settings) -> Run:
    psutil.Process().cpu_affinity([])  # Every core again, for the slots.
    with tempfile.TemporaryDirectory() as workspace:
        began = time.perf_counter()
        status = kinlore.train(
            given["env"], workspace=workspace, settings=given, workers=SLOTS, quiet=True
        )
        seconds, usage = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF)
        with open_study(Path(workspace), None) as opened:
            first, *_, last = read_generations(opened)
    spent = {kind: sum(phases.values()) / SLOTS for kind, phases in status.time_spent.items()}
    return Run(
        (status.env_steps - status.scout_steps) / (seconds - spent["scout"]),
        (last.seconds - first.seconds) * last.number / (last.number - 1),
        usage.ru_maxrss / 1024,
        {kind: own / seconds for kind, own in spent.items()},
    )


def study(given: Settings) -> Run:
    with started(Contender("builtins:object")) as remote:
        return remote.call(run_study, given)


def compare_sizes(rounds: int) -> None:
    """The base is short, so it runs before and after each of the others, which meet that mean."""

    def sized(name: str) -> Run:
        size, generations = SIZES[name]
        shape = {"population.size": size, "population.generations": generations}
        return study(_TINY | shape | {"env_steps": 128 * size * generations})

    base, *larger = SIZES
    runs: dict[str, list[Run]] = {name: [] for name in SIZES} | {base: [sized(base)]}
    factors: dict[str, list[float]] = {name: [] for name in larger}
    for name in larger * rounds:
        runs[name].append(sized(name))
        runs[base].append(sized(base))
        around = statistics.fmean(run.steady_seconds for run in runs[base][-2:])
        factors[name].append(runs[name][-1].steady_seconds / around)
    heading("", "Agents", "Generations", "Seconds", "Ratio", "The coordinator's peak MiB")
    for name, own in runs.items():
        seconds = spread([run.steady_seconds for run in own], ".1f")
        factor = spread(factors[name], ".1f") if name in factors else ""
        row(name, *SIZES[name], seconds, factor, f"{max(run.peak_mib for run in own):.0f}")


def compare_start_up(rounds: int) -> None:
    tiny = ("--set", "env_steps=1024", "--set", "plain_ppo=true", "--workers", 1)
    commands = {
        "`train`, for 1,024 steps on one worker": ("train", "cartpole", *tiny, "-w", "{}"),
        "`status`": ("status", "-w", "{}"),
        "`--help`": ("--help",),
    }
    seconds: dict[str, tuple[list[float], list[float]]] = {name: ([], []) for name in commands}
    release = timed_runs.LAST_RELEASE
    with timed_runs.source_of(None) as now, timed_runs.source_of(release) as before:
        for _ in range(rounds + 1):
            for side, source in enumerate((now, before)):
                with tempfile.TemporaryDirectory() as workspace:
                    for name, words in commands.items():
                        done = timed_runs.run(source, *(str(w).format(workspace) for w in words))
                        seconds[name][side].append(done.seconds)
    heading("Seconds", "Now", f"At {release}", "Ratio")
    for name, sides in seconds.items():
        new, old = (own[1:] for own in sides)  # The first round fills caches.
        ratios = [a / b for a, b in zip(new, old, strict=True)]
        row(name, spread(new, ".2f"), spread(old, ".2f"), spread(ratios, ".2f"))


def show_shares(studies: list[str]) -> None:
    """The units' own seconds are by the clock, so this needs a quiet machine."""
    heading("Whole command", "Seconds", "Useful, of CPU time", "Of both cores", "Units' phases")
    with timed_runs.source_of(None) as source:
        for name in studies:
            with tempfile.TemporaryDirectory() as workspace:
                words = ("train", name, "--workers", SLOTS, "--json", "-w", workspace)
                done = timed_runs.run(source, *words)
            phases = sum(map(Counter, json.loads(done.output)["time_spent"].values()), Counter())
            useful, cores = sum(phases[phase] for phase in USEFUL), SLOTS * done.seconds
            parts = ", ".join(f"{phase} {part / cores:.0%}" for phase, part in phases.most_common())
            shares = f"{useful / done.cpu_seconds:.0%}", f"{useful / cores:.0%}"
            row(name, f"{done.seconds:.1f}", *shares, parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--shares", nargs="+", default=["keycorridor", "CartPole-v1"])
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--rounds", type=int, default=3, help="of the sizes and of start-up")
    options = parser.parse_args()
    print(describe_machine())
    if "start-up" in options.only:
        compare_start_up(options.rounds)
    if "shares" in options.only:
        show_shares(options.shares)
    if "studies" in options.only:
        heading("Learning steps/s", "A study", "Two bare loops", "Share", "Its slots' time")
        for name in options.studies:
            before, run = bare_rate(STUDIES[name]), study(STUDIES[name])
            bare = [before, bare_rate(STUDIES[name])]
            share = run.steps_per_second / statistics.fmean(bare)
            parts = ", ".join(f"{kind} {part:.0%}" for kind, part in run.time_spent.items())
            row(name, f"{run.steps_per_second:,.0f}", spread(bare), f"{share:.0%}", parts)
    if "sizes" in options.only:
        compare_sizes(options.rounds)


if __name__ == "__main__":
    main()

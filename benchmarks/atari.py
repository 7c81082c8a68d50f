"""Atari: how soon scouts find 2,500 points in Montezuma's Revenge, and what policies learn."""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scoring import describe_machine, score_workspace
from stopping import train_until

from kinlore.api.agent_file import open_study
from kinlore.config.request import parse_assignments
from kinlore.coordinator.reports.status import GenerationRecord, read_generations, read_status
from kinlore.coordinator.store import corpus_store

GOAL = 2500
EPISODES = 10


def scout(seed: int, workers: int | None, settings: dict[str, Any]) -> None:
    settings = {"seed": seed, "corpus.scout_share": 1, "env_steps": 1_000_000} | settings
    with tempfile.TemporaryDirectory() as scratch:
        train_until(
            "montezuma", settings, Path(scratch), workers,
            lambda study: (study.status.corpus.best_return or 0) >= GOAL,
        )  # fmt: skip
        with open_study(Path(scratch), None) as study:
            status = read_status(study)
            best = max(corpus_store.everything(study), key=lambda discovery: discovery.total)
    stock = gymnasium.make(f"ale_py:{status.env}", repeat_action_probability=0)
    stock.reset(seed=best.seed)
    replayed = sum(float(stock.step(action)[1]) for action in best.actions[:, 0])
    print(
        f"Seed {seed}: {best.total:,.0f} points in {len(best)} actions ({replayed:,.0f} in stock "
        f"Gymnasium), after {status.env_steps:,} scouting steps and {status.replay_steps:,} of "
        f"replay ({status.replay_steps / status.env_steps:.0%}), in {status.seconds:.0f} s.",
        flush=True,
    )


def learn(preset: str, seed: int, options: argparse.Namespace) -> None:
    settings = parse_assignments(options.set) | {"seed": seed}
    with tempfile.TemporaryDirectory() as scratch:
        train_until(
            preset, settings, Path(scratch), options.workers,
            lambda study: bool(study.closed) and study.status.seconds >= 60 * options.minutes,
        )  # fmt: skip
        with open_study(Path(scratch), None) as study:
            status, closed = read_status(study), read_generations(study)
        returns = score_workspace(scratch, EPISODES)
    print("| Steps | Minutes | Return while learning | Best agent's |", "|---" * 4 + "|", sep="\n")
    for each in closed:
        scores = (f"{each.scalars.get(key, 0):.1f}" for key in ("learn/return", "best/return"))
        print(f"| {each.env_steps:,} | {each.seconds / 60:.1f} | {' | '.join(scores)} |")
    print(f"Best discovery: {status.corpus.best_return}. Best agent, with sticky actions: ", end="")
    print(f"{statistics.fmean(returns):.1f}, from {returns}.")
    plot(status.env, closed, Path(f"{preset}.png"))


def plot(env: str, closed: list[GenerationRecord], file: Path) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.add_subplot(title=f"{env}, with sticky actions", xlabel="steps", ylabel="return")
    for key, label in (("best/return", "best agent"), ("learn/return", "while learning")):
        points = [(g.env_steps, g.scalars[key]) for g in closed if key in g.scalars]
        axes.plot(*zip(*points, strict=True), marker=".", label=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["scout", "pong", "montezuma"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--minutes", type=float, default=30, help="of learning")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    for seed in options.seeds:
        if options.work == "scout":
            scout(seed, options.workers, parse_assignments(options.set))
        else:
            learn(options.work, seed, options)


if __name__ == "__main__":
    main()

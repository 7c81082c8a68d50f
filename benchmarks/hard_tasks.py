"""Sparse-reward MiniGrid tasks from their bare ids, scored in the real package."""

import argparse
import statistics

from scoring import describe_machine, train_and_score

from kinlore.config.request import parse_assignments

TASKS = [
    "MiniGrid-MultiRoom-N4-S5-v0",
    "MiniGrid-ObstructedMaze-2Dlh-v0",
    "MiniGrid-LockedRoom-v0",
    "MiniGrid-ObstructedMaze-Full-v1",
]
EPISODES = 200


def run(task: str, seed: int, options: argparse.Namespace) -> str:
    settings = parse_assignments(options.set) | {"seed": seed}
    status, returns = train_and_score(task, settings, EPISODES, options.workers)
    return (
        f"| {task} | {seed} | {status.env_steps / 1e6:.0f}M | {status.scout_steps / 1e6:.1f}M | "
        f"{sum(total > 0 for total in returns)} of {EPISODES} | {statistics.fmean(returns):.3f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--workers", type=int)
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    print("| Task | Seed | Steps | Of which scouting | Successes | Mean return |")
    print("|---" * 6 + "|")
    for task in options.tasks:
        for seed in options.seeds:
            print(run(task, seed, options), flush=True)


if __name__ == "__main__":
    main()

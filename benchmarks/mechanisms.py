"""What selection, merging and sharing are each worth, on one core for the same seconds.

With `--rates`, whether selection mends a learning rate that is ten times off, in the same steps.
"""

import argparse
import statistics
import tempfile
from typing import Any, NamedTuple

from duel import heading, row
from scoring import describe_machine

import kinlore


class Task(NamedTuple):
    env: str
    seconds: float
    steps: int
    rate: float  # The default, which is tuned.


TASKS = {
    "acrobot": Task("Acrobot-v1", 6, 120_000, 1e-3),
    "lander": Task("LunarLander-v3", 8, 400_000, 1e-3),
    "taxi": Task("Taxi-v4", 5, 300_000, 1e-3),
    "doorkey": Task("MiniGrid-DoorKey-8x8-v0", 3, 1_000_000, 2e-3),
}
ALL_THREE = {"population.size": 4, "corpus.scout_share": 0.4, "corpus.recent": 200}
ARMS: dict[str, dict[str, Any]] = {
    "Defaults": {},
    "plain_ppo": {"plain_ppo": True},
    "One agent, sharing": ALL_THREE | {"population.size": 1},
    "Four, all three": ALL_THREE,
    "No selection": ALL_THREE | {"population.selection": False},
    "No merging": ALL_THREE | {"population.merge": False},
    "No sharing": ALL_THREE | {"corpus.enabled": False},
}


def cell(env: str, settings: dict[str, Any], seeds: list[int]) -> str:
    scores = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as workspace:
            given = settings | {"seed": seed}
            status = kinlore.train(env, workspace=workspace, settings=given, workers=1, quiet=True)
        scores.append(status.best.mean_return)
    digits = 2 if max(map(abs, scores)) < 10 else 0
    low, middle, high = (f"{f(scores):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle} [{low}, {high}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--arms", nargs="+", default=None)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--rates", action="store_true")
    options = parser.parse_args()
    tasks = [TASKS[name] for name in options.tasks]
    print(describe_machine())
    heading("", *(task.env for task in tasks))
    if not options.rates:
        for arm in options.arms or ARMS:
            row(
                arm,
                *(
                    cell(t.env, ARMS[arm] | {"max_seconds": t.seconds}, options.seeds)
                    for t in tasks
                ),
            )
        return
    for factor, selects in (
        (1, True),
        (10, True),
        (0.1, True),
        (1, False),
        (10, False),
        (0.1, False),
    ):
        arm = f"{factor:g}x{'' if selects else ', no selection'}"
        if arm in (options.arms or [arm]):
            four = {"population.size": 4, "population.selection": selects}
            given = [four | {"env_steps": t.steps, "learner.lr": t.rate * factor} for t in tasks]
            row(
                arm, *(cell(t.env, own, options.seeds) for t, own in zip(tasks, given, strict=True))
            )


if __name__ == "__main__":
    main()

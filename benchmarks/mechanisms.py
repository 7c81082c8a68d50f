"""What selection, merging and sharing are each worth.

`seconds` gives the defaults and their rivals one core for the same time. `steps` gives four agents
the same steps, with each mechanism off in turn. `rates` starts their rate ten times off.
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
    rate_steps: int
    rate: float  # The default, which is tuned.


TASKS = {
    "acrobot": Task("Acrobot-v1", 6, 120_000, 120_000, 1e-3),
    "lander": Task("LunarLander-v3", 8, 300_000, 400_000, 1e-3),
    "taxi": Task("Taxi-v4", 5, 120_000, 300_000, 1e-3),
    "doorkey": Task("MiniGrid-DoorKey-8x8-v0", 3, 400_000, 1_000_000, 4e-3),
}
Arms = dict[str, dict[str, Any]]
SHARING, FOUR = {"corpus.scout_share": 0.4, "corpus.recent": 200}, {"population.size": 4}


def seconds(task: Task) -> Arms:
    arms = {
        "Defaults": {},
        "plain_ppo": {"plain_ppo": True},
        "One agent, sharing": SHARING | {"population.size": 1},
        "Four, all three": SHARING | FOUR,
    }
    return {name: own | {"max_seconds": task.seconds} for name, own in arms.items()}


def steps(task: Task) -> Arms:
    arms = {
        "All three": {},
        "No selection": {"population.selection": False},
        "No merging": {"population.merge": False},
        "No sharing": {"corpus.enabled": False},
    }
    budget = {"env_steps": task.steps, "population.generations": 10}
    return {name: SHARING | FOUR | own | budget for name, own in arms.items()}


def rates(task: Task) -> Arms:
    return {
        f"{factor:g}x{', no selection' * (not selects)}": FOUR
        | {"population.selection": selects, "env_steps": task.rate_steps}
        | {"learner.lr": task.rate * factor}
        for selects in (True, False)
        for factor in (1, 10, 0.1)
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
    tables = {each.__name__: each for each in (seconds, steps, rates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    tasks = [TASKS[name] for name in options.tasks]
    print(describe_machine())
    for arms_of in (tables[name] for name in options.only):
        heading("", *(task.env for task in tasks))
        for arm in arms_of(tasks[0]):
            row(arm, *(cell(task.env, arms_of(task)[arm], options.seeds) for task in tasks))


if __name__ == "__main__":
    main()

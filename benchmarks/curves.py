"""CartPole beside Stable-Baselines3: return against steps, and the time to a return of 475."""

import argparse
import math
import statistics
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from cases import WIDE, ZOO, Settings, kinlore, peer, settings
from duel import Contender, heading, row, spread, started
from scoring import describe_machine

GOAL, EPISODES, POINTS, MOST_STEPS = 475, 32, 8, 300_000
CURVES = {"The zoo's settings": (ZOO, 32_768), "256 environments": (WIDE, 262_144)}


def _racer(copies: int, steps: int, minibatch: int, epochs: int, lr: float) -> Settings:
    sizes = {"num_envs": copies, "rollout_steps": steps, "minibatch_size": minibatch}
    return settings("CartPole-v1", **sizes, epochs=epochs, lr=lr, entropy_coef=0.0)


# Both get each of these, Stable-Baselines3 with its normaliser and without, and keep their best.
RACERS = {
    "zoo": ZOO,
    "32x32": _racer(32, 32, 256, 4, 5e-3),
    "64x32": _racer(64, 32, 512, 4, 1e-2),
    "64x16": _racer(64, 16, 512, 2, 1e-2),
    "128x16": _racer(128, 16, 1024, 3, 1e-2),
}


def mean_return(learner: Any, good_enough: float = 0) -> float:
    """Play the stock environment, sampling. Give up once `good_enough` is out of reach."""
    envs, rng = gymnasium.make_vec("CartPole-v1", EPISODES), np.random.default_rng(0)
    observations, lengths, going = (
        envs.reset(seed=0)[0],
        np.zeros(EPISODES),
        np.ones(EPISODES, bool),
    )
    while going.any() and np.where(going, 500, lengths).mean() >= good_enough:
        observations, _, terminated, truncated, _ = envs.step(learner.act(observations, rng))
        lengths += going
        going &= ~(terminated | truncated)
    return float(lengths.mean())


def curve(learner: Any, steps: int) -> list[float]:
    taken, returns = 0, []
    for point in range(1, POINTS + 1):
        while taken < steps * point / POINTS:
            taken += learner.work()
        returns.append(mean_return(learner))
    return returns


def race(learner: Any) -> float:
    """Return the seconds of learning until the goal, scoring off the clock after each update."""
    steps, seconds = 0, 0.0
    while steps < MOST_STEPS:
        began = time.perf_counter()
        steps += learner.work()
        seconds += time.perf_counter() - began
        if mean_return(learner, GOAL) >= GOAL:
            return seconds
    return math.inf


def for_each_seed(_: object, contender: Contender, function: Any, seed: int, *more: Any) -> Any:
    """Run on a new learner in a warm process."""
    arguments = [a | {"seed": seed} if isinstance(a, dict) else a for a in contender.arguments]
    return function(contender._replace(arguments=tuple(arguments)).build(), *more)


def warm_up(learner: Any) -> None:
    learner.work()


def plot(results: dict[str, dict[str, list[list[float]]]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (title, runs) in zip(
        figure.subplots(1, 2, sharey=True), results.items(), strict=True
    ):
        steps = np.arange(1, POINTS + 1) * CURVES[title][1] / POINTS / 1000
        for name, returns in runs.items():
            axes.plot(steps, np.mean(returns, 0), marker=".", label=name)
            axes.fill_between(steps, np.min(returns, 0), np.max(returns, 0), alpha=0.15)
        axes.set(title=title, xlabel="thousand steps", ylim=(0, 510))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("return: mean and range over seeds")
    figure.axes[1].legend(loc="lower right", frameon=False)
    figure.savefig(file, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--only", choices=["curves", "race"])
    parser.add_argument("--racers", nargs="+", choices=RACERS, default=list(RACERS))
    parser.add_argument("--plot", type=Path, default=Path("curves.png"))
    options = parser.parse_args()
    print(describe_machine())
    with started(kinlore(ZOO)) as ours, started(peer("Baselines", ZOO)) as theirs:

        def in_turn(contenders: list[Contender], function: Any, *more: Any) -> list[list[Any]]:
            remotes = [ours if contender.is_ours else theirs for contender in contenders]
            pairs = list(zip(remotes, contenders, strict=True))
            table = [
                [remote.call(for_each_seed, each, function, seed, *more) for remote, each in pairs]
                for seed in options.seeds
            ]
            return [list(column) for column in zip(*table, strict=True)]

        ours.call(warm_up)
        theirs.call(warm_up)
        if options.only != "race":
            names = ("kinlore", "kinlore, in PyTorch", "Stable-Baselines3")
            heading("Mean return along the curve", *names)
            results = {}
            for title, (given, steps) in CURVES.items():
                contenders = [kinlore(given), kinlore(given, fused=False), peer("Baselines", given)]
                runs = in_turn(contenders, curve, steps)
                results[title] = dict(zip(names, runs, strict=True))
                row(title, *(spread([statistics.fmean(run) for run in each]) for each in runs))
            plot(results, options.plot)
        if options.only != "curves":
            heading("Seconds to 475", "kinlore", "Stable-Baselines3", "With VecNormalize")
            medians = []
            for name in options.racers:
                given = RACERS[name]
                peers = [peer("Baselines", given, normalise) for normalise in (False, True)]
                times = in_turn([kinlore(given), *peers], race)
                medians.append([statistics.median(each) for each in times])
                row(name, *(spread(each, ".2f") for each in times))
            best = np.min(medians, axis=0)
            print(f"\nBest against best: {min(best[1:]) / best[0]:.2f} times sooner. Target: 3.")


if __name__ == "__main__":
    main()

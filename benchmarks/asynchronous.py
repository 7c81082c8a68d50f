"""A3C on CartPole-v1: whole studies with the lock and without; then what makes it go wrong."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from cases import Settings, kinlore
from curves import mean_return
from duel import heading, row, spread, started
from ours import Loop
from scoring import describe_machine, train_and_score

from kinlore.learn.algorithms.a3c import SharedState

A3C = {"env": "CartPole-v1", "learner.algorithm": "a3c"}
STUDY_STEPS, TRIAL_STEPS, CHECKS = 200_000, 102_400, 5
ARMS = {
    "Lock": (True, False),
    "No lock": (False, False),
    "No lock, an optimiser for each process": (False, True),
}


def join(_: object, given: Settings, file: Path, number: int, own_optimiser: bool) -> None:
    """Become one process of an A3C run. These are a unit's own parts, with no leader's orders."""
    global _loop, _shared
    _loop = Loop(given | {"seed": given["seed"] * 100 + number})
    _shared = SharedState(
        file,
        _loop.trainer,
        leads=not number,
        lock=given["learner.lock"],
        while_waiting=lambda: None,
    )
    if own_optimiser:
        _shared.adam[1:] = [np.zeros_like(array) for array in _shared.adam[1:]]


def learn(_: object, steps: int) -> float:
    for _ in range(steps // _loop.learner.rollout_size):
        _shared.learn_once(_loop.learner.rollout_size)
    return _loop.trainer.stats[0].metrics()["a3c/staleness"]


def score(_: object) -> float:
    _shared.copy_to_trainer()
    return mean_return(_loop)


def trials(processes: int, lr: float, seeds: list[int]) -> None:
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "shared.bin")
        remotes = [stack.enter_context(started(kinlore(A3C), n)) for n in range(processes)]
        cells, staleness = [], []
        for lock, own_optimiser in ARMS.values():
            returns = []
            for seed in seeds:
                given = A3C | {"seed": seed, "learner.lock": lock, "learner.lr": lr}
                for number, remote in enumerate(remotes):
                    remote.call(join, given, file, number, own_optimiser)
                scores = []
                for _ in range(CHECKS):
                    for remote in remotes:
                        remote.ask(learn, TRIAL_STEPS // CHECKS // processes)
                    stale = [remote.answer() for remote in remotes]
                    scores.append(remotes[0].call(score))
                staleness += [] if own_optimiser else stale
                returns.append(statistics.fmean(scores))
            cells.append(spread(returns))
        row(processes, f"{lr:g}", f"{statistics.fmean(staleness):.1f}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", choices=["studies", "trials"])
    parser.add_argument("--processes", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 1e-2])
    options = parser.parse_args()
    print(describe_machine())
    if options.only != "trials":
        heading("Lock", "Return for each seed", "Updates/s", "Staleness")
        for lock in (True, False):
            given = A3C | {"learner.lock": lock, "plain_ppo": True, "env_steps": STUDY_STEPS}
            runs = [train_and_score(given["env"], given | {"seed": s}, 100) for s in options.seeds]
            row(
                lock,
                ", ".join(f"{statistics.fmean(returns):.0f}" for _, returns in runs),
                spread([status.a3c.updates_per_second for status, _ in runs]),
                spread([status.a3c.staleness for status, _ in runs], ".2f"),
            )
    if options.only != "studies":
        heading("Processes", "lr", "Staleness", *ARMS)
        for processes in options.processes:
            for lr in options.rates:
                trials(processes, lr, options.seeds)


if __name__ == "__main__":
    main()

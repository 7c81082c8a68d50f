"""What a study costs beyond its learners, and how that grows with its size."""

import argparse
import resource
import statistics
import tempfile
import time
from contextlib import ExitStack

import psutil
from cases import Settings
from duel import Contender, heading, rate, row, spread, started
from scoring import describe_machine

import kinlore

SLOTS = 2
_CARTPOLE = {"env": "CartPole-v1"}
STUDIES = {
    "CartPole, the defaults": _CARTPOLE | {"env_steps": 600_000},
    "CartPole, 3 generations": _CARTPOLE | {"env_steps": 2_400_000, "population.generations": 3},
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
    "Base": (8, 30),
    "Ten times the population": (80, 30),
    "Ten times the generations": (8, 300),
}


def bare_rate(given: Settings) -> float:
    with ExitStack() as stack:
        loop = Contender("ours:warm_loop", (given,))
        loops = [stack.enter_context(started(loop, core)) for core in range(SLOTS)]
        for seconds in (3, 8):  # The first warms up.
            for loop in loops:
                loop.ask(rate, seconds)
            total = sum(loop.answer() for loop in loops)
    return total


def run_study(_: object, given: Settings) -> tuple[float, float, int]:
    """Return the seconds that `train` took, this process's peak MiB, and the learning steps."""
    psutil.Process().cpu_affinity([])  # Every core again, for the slots.
    with tempfile.TemporaryDirectory() as workspace:
        began = time.perf_counter()
        status = kinlore.train(
            given["env"], workspace=workspace, settings=given, workers=SLOTS, quiet=True
        )
        seconds = time.perf_counter() - began
    scouting = sum(status.time_spent["scout"].values()) / SLOTS
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds - scouting, memory, status.env_steps - status.scout_steps


def study(given: Settings) -> tuple[float, float, int]:
    with started(Contender("builtins:object")) as remote:
        return remote.call(run_study, given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["studies", "sizes"])
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    options = parser.parse_args()
    print(describe_machine())
    if options.only != "sizes":
        heading("Learning steps/s", "A whole study", "Two bare loops", "Share", "Target")
        for name in options.studies:
            before, (seconds, _, steps) = bare_rate(STUDIES[name]), study(STUDIES[name])
            bare = [before, bare_rate(STUDIES[name])]
            share = steps / seconds / statistics.fmean(bare)
            row(name, f"{steps / seconds:,.0f}", spread(bare), f"{share:.0%}", "85%")
    if options.only != "studies":
        heading("", "Agents", "Generations", "Seconds", "Ratio", "The coordinator's peak MiB")
        times = []
        for name, (size, generations) in SIZES.items():
            shape = {"population.size": size, "population.generations": generations}
            seconds, memory, _ = study(_TINY | shape | {"env_steps": 128 * size * generations})
            times.append(seconds)
            row(
                name,
                size,
                generations,
                f"{seconds:.0f}",
                f"{seconds / times[0]:.1f}",
                f"{memory:.0f}",
            )


if __name__ == "__main__":
    main()

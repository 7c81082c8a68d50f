"""The demo, beside Stable-Baselines3's PPO for the same time, or beside an earlier commit."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium
import timed_runs
from duel import heading, row
from minigrid.wrappers import FlatObsWrapper
from scoring import describe_machine, play, score_workspace
from timed_runs import Generation, Run, generations, source_of

TASK = "MiniGrid-KeyCorridorS6R3-v0"
EPISODES = 200
SOLVED = 0.95


def first_solved(workspace: Path) -> Generation | None:
    solved = (g for g in generations(workspace) if g.scalars.get("best/success", 0) >= SOLVED)
    return next(solved, None)


def run_demo(source: Path, seed: int, workspace: Path, *, until_solved: bool = False) -> Run:
    words = ("train", "keycorridor", "--seed", seed, "--json", "-w", workspace)
    return timed_runs.run(
        source, *words, until=lambda: until_solved and first_solved(workspace) is not None
    )


def against_commit(commit: str, seeds: list[int]) -> None:
    """The earlier commit is interrupted at 95%. Today's demo runs to its own end."""
    heading("Seed", "Source", "Seconds to 95%", "Steps", "Seconds in all", "Peak MiB", "Success")
    seconds: dict[str, list[float]] = {"now": [], commit: []}
    with source_of(None) as now, source_of(commit) as before:
        with tempfile.TemporaryDirectory() as folder:  # An install compiles its kernels once.
            timed_runs.run(now, "train", "keycorridor", "--set", "env_steps=10k", "-w", folder)
        for seed in seeds:
            for name, source in (("now", now), (commit, before)):
                with tempfile.TemporaryDirectory() as folder:
                    done = run_demo(source, seed, Path(folder), until_solved=source == before)
                    solved = first_solved(Path(folder))
                seconds[name].append(solved.closed_at - done.began_at if solved else float("inf"))
                steps = f"{solved.env_steps / 1e6:.2f}M" if solved else "never"
                whole = f"{done.seconds:.1f}", f"{done.peak_mib:.0f}"
                best = json.loads(done.output)["best"] if source == now else None
                success = f"{best['success_rate']:.1%}" if best else ""
                row(seed, name, f"{seconds[name][-1]:.1f}", steps, *whole, success)
    print(f"\nSeconds to 95%, now over then: {sum(seconds['now']) / sum(seconds[commit]):.2f}")


def run_peer(seconds: float) -> tuple[int, list[float]]:
    """Train with the RL Zoo's settings for MiniGrid."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = VecNormalize(make_vec_env(TASK, n_envs=8, seed=10_000, wrapper_class=FlatObsWrapper))
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=128,
        batch_size=64,
        n_epochs=10,
        learning_rate=2.5e-4,
        seed=10_000,
    )
    deadline = time.monotonic() + seconds
    model.learn(10_000_000, callback=lambda *_: time.monotonic() < deadline)
    env = FlatObsWrapper(gymnasium.make(TASK))
    return model.num_timesteps, play(
        env, lambda seen, _: model.predict(envs.normalize_obs(seen))[0], EPISODES
    )


def against_peer(seeds: list[int]) -> None:
    def report(name: str, steps: int, seconds: float, returns: list[float]) -> None:
        successes = f"{sum(total > 0 for total in returns)} of {len(returns)}"
        mean = f"{statistics.fmean(returns):.3f}"
        row(name, f"{steps / 1e6:.2f}M", f"{seconds:.0f} s", successes, mean)

    heading("", "Steps", "Time", "Successes", "Mean return")
    times = []
    for seed in seeds:
        with source_of(None) as source, tempfile.TemporaryDirectory() as workspace:
            done = run_demo(source, seed, Path(workspace))
            steps, returns = (
                json.loads(done.output)["env_steps"],
                score_workspace(workspace, EPISODES),
            )
        times.append(done.seconds)
        report(f"kinlore, seed {seed}", steps, done.seconds, returns)
    steps, returns = run_peer(max(times))
    report("Stable-Baselines3 PPO", steps, max(times), returns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--against", metavar="COMMIT", help=f"such as {timed_runs.LAST_RELEASE}")
    options = parser.parse_args()
    print(describe_machine())
    if options.against:
        against_commit(options.against, options.seeds)
    else:
        against_peer(options.seeds)


if __name__ == "__main__":
    main()

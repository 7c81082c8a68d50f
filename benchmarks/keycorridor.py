"""The demo for three seeds, beside Stable-Baselines3's PPO for the same time on the same cores."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

import gymnasium
from minigrid.wrappers import FlatObsWrapper
from scoring import describe_machine, play, score_workspace
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

TASK = "MiniGrid-KeyCorridorS6R3-v0"
EPISODES = 200


def run_kinlore(seed: int) -> tuple[float, list[float]]:
    with tempfile.TemporaryDirectory() as workspace:
        command = [
            sys.executable,
            "-m",
            "kinlore",
            "train",
            "keycorridor",
            f"--seed={seed}",
            "-w",
            workspace,
        ]
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=sys.stderr)
        return time.monotonic() - started, score_workspace(workspace, EPISODES)


def run_peer(seconds: float) -> tuple[int, list[float]]:
    """Train with the RL Zoo's settings for MiniGrid."""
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


def report(name: str, steps: str, seconds: float, returns: list[float]) -> None:
    successes = sum(total > 0 for total in returns)
    print(
        f"| {name} | {steps} | {seconds:.0f} s | {successes} of {len(returns)} | "
        f"{statistics.fmean(returns):.3f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    print(
        describe_machine(),
        "",
        "| | Steps | Time | Successes | Mean return |",
        "|---" * 5 + "|",
        sep="\n",
    )
    times = []
    for seed in parser.parse_args().seeds:
        seconds, returns = run_kinlore(seed)
        times.append(seconds)
        report(f"kinlore, seed {seed}", "10M", seconds, returns)
    steps, returns = run_peer(max(times))
    report("Stable-Baselines3 PPO", f"{steps / 1e6:.2f}M", max(times), returns)


if __name__ == "__main__":
    main()

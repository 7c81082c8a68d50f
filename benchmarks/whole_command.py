"""`kinlore train` beside a Stable-Baselines3 script: from start to exit, on the same one core.

Both get the same network, settings and steps. kinlore also ranks and stores its agents on the
way, and the peer only learns. Nothing is subtracted.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from cases import LUNAR_LANDER, PLAIN, ZOO, Settings
from duel import ONE_THREAD, heading, ratios, row, spread
from scoring import describe_machine

HERE = Path(__file__).parent
# Each has the steps that take the peer about a minute, in whole rollouts, and a target.
WORKS = {
    "cartpole": ("CartPole, the zoo's settings", ZOO, 276_480, 10),
    "plain": ("A plain Python environment", PLAIN, 614_400, 5),
    "lunar": ("LunarLander-v3, the zoo's settings", LUNAR_LANDER, 327_680, 3),
}


def timed(*words: str) -> tuple[float, float, str]:
    """Return the seconds that Python takes on these arguments, its CPU seconds and its output."""
    before, began = os.times(), time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, *words], cwd=HERE, env=os.environ | ONE_THREAD, text=True
    )
    return time.perf_counter() - began, sum(os.times()[2:4]) - sum(before[2:4]), output


def ours(given: Settings) -> tuple[float, float, float]:
    options = [f"--set={key}={json.dumps(value)}" for key, value in given.items() if key != "env"]
    options += ["--set=plain_ppo=true", "--set=learner.device=cpu", "--workers=1", "--json"]
    with tempfile.TemporaryDirectory() as workspace:
        *seconds, output = timed("-m", "kinlore", "train", given["env"], "-w", workspace, *options)
    return *seconds, json.loads(output)["best"]["mean_return"]


def theirs(given: Settings) -> tuple[float, float, float]:
    *seconds, output = timed("peers.py", json.dumps(given))
    return *seconds, float(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--share", type=float, default=1.0, help="of the usual steps")
    options = parser.parse_args()
    print(describe_machine())
    if hasattr(own := psutil.Process(), "cpu_affinity"):
        own.cpu_affinity(own.cpu_affinity()[:1])
    # An install compiles the kernels once, and both sides read their files into the system's cache.
    for run in (ours, theirs):
        print(f"A first, short run of {run.__name__}: {run(ZOO | {'env_steps': 256})[0]:.1f} s")
    heading(
        "Work", "Steps", "kinlore, s", "Stable-Baselines3, s", "Ratio", "Target", "In CPU seconds",
        "kinlore's best agent", "The peer's last 100 episodes",
    )  # fmt: skip
    for title, given, steps, target in (WORKS[name] for name in options.only):
        given = given | {"env_steps": round(steps * options.share)}
        runs = [(*ours(g), *theirs(g)) for g in (given | {"seed": n} for n in options.seeds)]
        seconds, cpu, returns, their_seconds, their_cpu, their_returns = zip(*runs, strict=True)
        row(
            title, f"{given['env_steps']:,}", spread(seconds, ".1f"), spread(their_seconds, ".1f"),
            spread(ratios(their_seconds, seconds), ".1f"), target,
            spread(ratios(their_cpu, cpu), ".1f"), spread(returns), spread(their_returns),
        )  # fmt: skip


if __name__ == "__main__":
    main()

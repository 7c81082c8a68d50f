"""Scouting's steps a second, against an earlier commit's: whole commands, on one core."""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from scoring import describe_machine

ROOT = Path(__file__).parent.parent
WARM_UP_STEPS = 1000


class Run(NamedTuple):
    status: dict[str, Any]
    seconds: float
    cpu_seconds: float

    def rates(self) -> list[float]:
        """Return steps a second: of the command, of its CPU time, and of its scout units."""
        in_units = sum(self.status["time_spent"]["scout"].values())
        return [self.status["scout_steps"] / s for s in (self.seconds, self.cpu_seconds, in_units)]


def scout(source: Path, steps: int, options: argparse.Namespace) -> Run:
    with tempfile.TemporaryDirectory() as workspace:
        command = [sys.executable, "-P", "-m", "kinlore", "train", options.task, "-w", workspace]
        command += ["--json", "--workers=1", f"--seed={options.seed}", "--set=corpus.scout_share=1"]
        generations = options.generations if steps > WARM_UP_STEPS else 1
        command += [f"--set=env_steps={steps}", f"--set=population.generations={generations}"]
        environment = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": ""}
        before, started = os.times(), time.monotonic()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        seconds, after = time.monotonic() - started, os.times()
    if done.returncode:
        sys.exit(done.stderr)
    cpu = after.children_user + after.children_system
    return Run(
        json.loads(done.stdout), seconds, cpu - before.children_user - before.children_system
    )


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="MiniGrid-KeyCorridorS6R3-v0")
    parser.add_argument("--steps", type=int, default=6_000_000)
    parser.add_argument("--generations", type=int, default=5, help="Each adds a dozen units.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--against", default="6e548ad")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print(describe_machine(), end="\n\n")
    print("| | Seconds | Steps/s | Per CPU second | In scout units | Seeds solved |")
    print("|---" * 6 + "|")
    archive = subprocess.check_output(["git", "archive", options.against, "src"], cwd=ROOT)
    rows = []
    with tempfile.TemporaryDirectory() as earlier:
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
        for name, folder in ((options.against, Path(earlier)), ("This checkout", ROOT)):
            # Bytecode and kernels are compiled once for an install.
            scout(folder / "src", WARM_UP_STEPS, options)
            run = scout(folder / "src", options.steps, options)
            rows.append([run.seconds, *run.rates(), run.status["corpus"]["discoveries"]])
            print_row(name, *(f"{figure:,.0f}" for figure in rows[-1]))
    ratios = (f"{new / old:.2f}" if old else "" for old, new in zip(*rows, strict=True))
    print_row("Ratio", *ratios)


if __name__ == "__main__":
    main()

"""Check the simulated clock: one study under a real `serve` and `join`, and then simulated.

The second worker's slot is paused for half of the time, to make it a slower host.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from calls import serving
from duel import heading, row
from scoring import describe_machine
from simulation import Fleet

from kinlore.api.agent_file import open_study
from kinlore.coordinator.reports.status import Status, read_status

ENV, SPEEDS = "MiniGrid-KeyCorridorS6R3-v0", (1, 0.5)
LOOPBACK_SECONDS = 0.02
KINLORE = [sys.executable, "-m", "kinlore"]


def hold_back(worker: psutil.Process, share: float) -> None:
    """Let its slots run for this share of the next second."""
    slots = worker.children(recursive=True)
    for _ in range(10):
        for act, part in ((psutil.Process.suspend, 1 - share), (psutil.Process.resume, share)):
            for slot in slots:
                with suppress(psutil.Error):
                    act(slot)
            time.sleep(part / 10)


def real(folder: Path, settings: dict[str, int]) -> Status:
    def command(*words: str) -> str:
        return subprocess.check_output([*KINLORE, *words, "-w", folder / "runs"], text=True)

    with serving(folder / "runs") as port, ExitStack() as stack:
        for number in range(len(SPEEDS)):
            token = command("invite", f"owner-{number}").strip()
            options = ["--token", token, "--dir", folder / f"host-{number}", "--cpus=1"]
            join = [*KINLORE, "join", f"http://127.0.0.1:{port}", *options]
            worker = stack.enter_context(subprocess.Popen(join, stderr=subprocess.DEVNULL))
            stack.callback(worker.terminate)
        command("submit", ENV, *(f"--set={key}={json.dumps(v)}" for key, v in settings.items()))
        while True:
            hold_back(psutil.Process(worker.pid), SPEEDS[-1])
            with open_study(folder / "runs", None) as study:
                if study.row.state != "running":
                    return read_status(study)


def simulated(folder: Path, settings: dict[str, int]) -> Status:
    with ExitStack() as stack:
        fleet = Fleet(folder / "simulated", ENV, settings, SPEEDS, stack, LOOPBACK_SECONDS)
        fleet.clock.run(until=lambda: fleet.read(lambda study: study.row.state != "running"))
        return fleet.read(read_status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6_000_000)
    settings = {"env_steps": parser.parse_args().steps}
    print(describe_machine())
    heading("", "Seconds", "Steps", "Of which scouting", "Generations", "Success")
    with tempfile.TemporaryDirectory() as scratch:
        for run in (real, simulated):
            status = run(Path(scratch), settings)
            steps = f"{status.env_steps:,}", f"{status.scout_steps:,}"
            success = f"{status.best.success_rate:.0%}"
            row(run.__name__, f"{status.seconds:.1f}", *steps, status.generation, success)


if __name__ == "__main__":
    main()

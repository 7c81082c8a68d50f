"""MiniGrid tasks from their bare ids: the hardest ones, or one of every registered family."""

import argparse
import os
import statistics
import tempfile
from typing import Any

import gymnasium
import minigrid  # noqa: F401 (it registers its tasks)
from scoring import describe_machine, score_workspace

import kinlore
from kinlore.config.request import parse_assignments

HARD = ["ObstructedMaze-Full-v1"]
FAMILIES = [
    *("BlockedUnlockPickup-v0", "DistShift2-v0", "DoorKey-8x8-v0", "Empty-8x8-v0"),
    *("Fetch-8x8-N3-v0", "FourRooms-v0", "GoToDoor-8x8-v0", "GoToObject-8x8-N2-v1"),
    *("KeyCorridorS4R3-v0", "LavaCrossingS9N2-v0", "LavaGapS7-v0", "LockedRoom-v0"),
    *("MemoryS11-v0", "MultiRoom-N6-v0", "ObstructedMaze-2Dlhb-v1", "Playground-v0"),
    *("PutNear-6x6-N2-v1", "RedBlueDoors-8x8-v0", "SimpleCrossingS9N2-v0", "Unlock-v0"),
    *("UnlockPickup-v0", "Dynamic-Obstacles-6x6-v0", "MazeS9-v0", "WFC-MazeSimple-v0"),
]
SHORT = {"env_steps": 2_000_000, "population.metric": "success", "stop_at": 0.95}


def left_out() -> list[str]:
    """Return the registered tasks that are of no listed family."""
    stems = tuple(f"MiniGrid-{task[:4]}" for task in FAMILIES)
    tasks = [task for task in gymnasium.registry if task.startswith("MiniGrid-")]
    return [task for task in tasks if not task.startswith(stems)]


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def run(task: str, settings: dict[str, Any], options: argparse.Namespace) -> list[str]:
    began = cpu_seconds()
    with tempfile.TemporaryDirectory() as workspace:
        try:
            status = kinlore.train(
                f"MiniGrid-{task}", workspace=workspace, settings=settings,
                workers=options.workers, quiet=not options.progress,
            )  # fmt: skip
        except kinlore.KinloreError as error:
            return ["", "", "", "", str(error).splitlines()[0]]
        seconds, success, mean = cpu_seconds() - began, status.best.success_rate, None
        if options.episodes:
            returns = score_workspace(workspace, options.episodes)
            success, mean = statistics.fmean(r > 0 for r in returns), statistics.fmean(returns)
    steps = (f"{count / 1e6:.2f}M" for count in (status.env_steps, status.scout_steps))
    mean = status.best.mean_return if mean is None else mean
    return [*steps, f"{seconds:.0f}", f"{mean:.2f}", f"{success:.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help="without the prefix MiniGrid-")
    parser.add_argument("--families", action="store_true", help="with a short budget and stop_at")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument(
        "--episodes", type=int, default=200, help="in the real package; 0: the study's last score"
    )
    parser.add_argument("--workers", type=int)
    parser.add_argument("--progress", action="store_true")
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    settings = (SHORT if options.families else {}) | parse_assignments(options.set)
    print(describe_machine(), end="\n\n")
    print("| Task | Seed | Steps | Of which scouting | CPU seconds | Return | Success |")
    print("|---" * 7 + "|")
    for task in options.tasks or (FAMILIES if options.families else HARD):
        for seed in options.seeds:
            cells = run(task, settings | {"seed": seed}, options)
            print("|", " | ".join([task, str(seed), *cells]), "|", flush=True)
    if options.families and (unlisted := left_out()):
        print("\nOf no family above:", ", ".join(unlisted))


if __name__ == "__main__":
    main()

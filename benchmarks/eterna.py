"""Run the `rna` preset on Eterna100-V2 for a budget of CPU time, and check every answer.

    python benchmarks/eterna.py eterna100_puzzles.tsv --minutes 100 --folder eterna
    python benchmarks/eterna.py eterna100_puzzles.tsv --minutes 400 --folder eterna  # continues

The time is that of the whole command and its slots. Of the file, only the structures are read.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import RNA

COLUMN = "Secondary Structure V2"
_FIRST_STEPS = 200_000


def read_puzzles(file: Path) -> dict[int, str]:
    with file.open(encoding="utf-8", newline="") as opened:
        return {int(row["Puzzle #"]): row[COLUMN] for row in csv.DictReader(opened, delimiter="\t")}


def folds_into(sequence: str | None, structure: str) -> bool:
    return bool(sequence) and RNA.fold(sequence)[0] == structure


def halves(solved: list[int]) -> str:
    odd = sum(number % 2 for number in solved)
    return f"{len(solved)} solved ({odd} odd, {len(solved) - odd} even)"


def kinlore(folder: Path, *words: object) -> tuple[dict, float]:
    """Return the command's JSON, and its CPU seconds."""
    before = os.times()
    command = [sys.executable, "-m", "kinlore", *map(str, words), "--json", "-w", folder / "runs"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    after = os.times()
    return json.loads(output), sum(after[2:4]) - sum(before[2:4])


def checked(folder: Path, puzzles: dict[int, str]) -> list[int]:
    kinlore(folder, "corpus", "export", folder / "best.jsonl", "--best")
    rows = map(json.loads, (folder / "best.jsonl").read_text().splitlines())
    solved = []
    for (number, structure), row in zip(puzzles.items(), rows, strict=True):
        if row["solved"] and not folds_into(row["solution"], structure):
            raise SystemExit(f"ViennaRNA disagrees on puzzle {number}.")
        solved += [number] * row["solved"]
    return solved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("puzzles", type=Path)
    parser.add_argument("--minutes", type=float, default=100, help="of CPU time, in all")
    parser.add_argument("--folder", type=Path, required=True, help="the same one continues")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    folder, puzzles, budget = options.folder, read_puzzles(options.puzzles), 60 * options.minutes
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "stages.json"
    stages = json.loads(log.read_text()) if log.exists() else []
    # The study is extended in stages, each sized by the speed of the last to stay within budget.
    while True:
        last = stages[-1] if stages else {"steps": 0, "seconds": 0, "solved": []}
        if last["seconds"] >= 0.97 * budget or len(last["solved"]) == len(puzzles):
            break
        more = _FIRST_STEPS
        if stages:
            more = min(last["steps"], int(0.85 * (budget - last["seconds"]) * last["speed"]))
        status, seconds = kinlore(
            folder, "train", "rna", "--workers", options.workers,
            "--set", f"env_kwargs.targets={options.puzzles}",
            "--set", f"env_kwargs.column={COLUMN}", "--set", f"env_steps={last['steps'] + more}",
        )  # fmt: skip
        stage = {"steps": status["env_steps"], "seconds": last["seconds"] + seconds}
        stages.append(stage | {"speed": more / seconds, "solved": checked(folder, puzzles)})
        log.write_text(json.dumps(stages))
    for stage in stages:
        minutes = stage["seconds"] / 60
        print(
            f"{minutes:6.1f} core-minutes, {stage['steps']:>11,} steps: {halves(stage['solved'])}"
        )
    print("Unsolved:", *sorted(set(puzzles) - set(stages[-1]["solved"])))


if __name__ == "__main__":
    main()

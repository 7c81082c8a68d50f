"""A slot for `simulation.py`: a real process, which waits whenever it has told its CPU time."""

import json
import os
import sys
import time
from pathlib import Path

from kinlore.units.control import Control, Stopped
from kinlore.units.runners.run import run_unit


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def tell(steps: int | None) -> None:
        print(json.dumps([time.process_time(), steps]), file=answers)

    class Paced(Control):
        next_at = 0.0

        def safe_point(self, save) -> None:
            if time.process_time() >= self.next_at:
                tell(self.count_steps())
                if sys.stdin.readline() != "go\n":
                    raise Stopped
                self.next_at = time.process_time() + 0.2

    while folder := sys.stdin.readline().strip():
        try:
            run_unit(Path(folder), Paced(), checks_copy=True)
        except Stopped:
            continue
        tell(None)


if __name__ == "__main__":
    main()

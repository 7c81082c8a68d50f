"""A group on a twin, wholly on a GPU: steps per second, and how busy the card is."""

import argparse
import statistics
import threading

import torch
from cases import KEYCORRIDOR, WIDE
from duel import heading, rate, row, spread
from ours import Loop

AGENTS, COPIES = 16, 1024


def measure(loop: Loop) -> tuple[list[float], float]:
    samples, done = [], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            samples.append(torch.cuda.utilization(loop.trainer.network.device))

    rate(loop, 1)
    watcher = threading.Thread(target=watch)
    watcher.start()
    rates = [rate(loop, 3) for _ in range(5)]
    done.set()
    watcher.join()
    return rates, statistics.fmean(samples)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if not torch.cuda.is_available():
        print("\nThere is no GPU here, so its rows are not measured.")
        return
    heading(torch.cuda.get_device_name(), "Steps/s", "Utilisation", "Target")
    for given in (WIDE, KEYCORRIDOR):
        large = {"learner.num_envs": COPIES, "learner.minibatch_size": 8 * COPIES}
        rates, busy = measure(Loop(given | large | {"learner.device": "cuda"}, AGENTS))
        row(f"{given['env']}, {AGENTS} x {COPIES}", spread(rates), f"{busy:.0f}%", "1,000,000")


if __name__ == "__main__":
    main()

"""`kinlore bench` on two workers, beside a plain loop over the same models on one core."""

import argparse
import time

import torch
from duel import heading, ratios, row, spread
from scoring import describe_machine
from torch.nn import functional

from kinlore.api.supervised.suite_run import run_suite
from kinlore.learn.supervised import suite


def plain_loop() -> tuple[float, list[float]]:
    """Return the seconds, and each model's loss on the held-out data."""
    *pairs, epochs = suite.make_data(quick=False)
    (inputs, targets), (held_inputs, held_targets) = (map(torch.from_numpy, p) for p in pairs)
    models, losses, began = suite.make_models(), [], time.perf_counter()
    for model in models.values():
        optimiser = torch.optim.Adam(model.parameters(), lr=suite.LR)
        order = torch.Generator().manual_seed(0)
        for _ in range(epochs):
            for rows in torch.randperm(len(inputs), generator=order).split(suite.BATCH_SIZE):
                optimiser.zero_grad()
                functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
                optimiser.step()
        with torch.no_grad():
            losses.append(float(functional.cross_entropy(model.eval()(held_inputs), held_targets)))
    return time.perf_counter() - began, losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, plain, ours, gap = parser.parse_args().rounds, [], [], 0.0
    print(describe_machine())
    torch.set_num_threads(1)
    for _ in range(rounds):
        seconds, losses = plain_loop()
        run = run_suite(None, "cpu", 2, quick=False)
        plain.append(seconds)
        ours.append(run.total_seconds)
        gap = max(gap, *(abs(m.loss - loss) for m, loss in zip(run.models, losses, strict=True)))
    heading("A plain loop, seconds", "Two workers", "Ratio", "Target", "Largest gap in a loss")
    row(spread(plain), spread(ours), spread(ratios(plain, ours), ".2f"), 1.6, f"{gap:.0e}")


if __name__ == "__main__":
    main()

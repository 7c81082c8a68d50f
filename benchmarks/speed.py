"""Steps per second on one core, beside Stable-Baselines3 and envpool; and peak memory."""

import argparse
import threading

import psutil
from cases import BREAKOUT, KEYCORRIDOR, PLAIN, WIDE, ZOO, kinlore, peer
from duel import Contender, duel, heading, rate, ratios, row, spread, started
from scoring import describe_machine

_LAYOUTS = 4096


def matches(has_bfloat16: bool) -> dict[str, tuple[Contender, dict[str, tuple[Contender, float]]]]:
    """Return each peer, with our contenders against it and their targets."""
    breakout = {"Breakout, float32": (kinlore(BREAKOUT), 1.5)}
    if has_bfloat16:
        mixed = kinlore(BREAKOUT | {"learner.precision": "bfloat16"})
        breakout["Breakout, native bfloat16"] = (mixed, 2.2)
    twin = Contender("ours:TwinAlone", (KEYCORRIDOR, 256, _LAYOUTS))
    return {
        "zoo": (
            peer("Baselines", ZOO),
            {
                "CartPole, the zoo's settings": (kinlore(ZOO), 2.2),
                "The same, a group of 8 in total": (kinlore(ZOO, 8), 4),
            },
        ),
        "wide": (peer("Baselines", WIDE), {"CartPole, 256 environments": (kinlore(WIDE), 2.5)}),
        "plain": (peer("Baselines", PLAIN), {"A plain Python environment": (kinlore(PLAIN), 1.5)}),
        "keycorridor": (
            peer("Baselines", KEYCORRIDOR),
            {"KeyCorridor, whole loop": (Contender("ours:warm_loop", (KEYCORRIDOR,)), 15)},
        ),
        "breakout": (peer("Baselines", BREAKOUT), breakout),
        "twin": (
            peer("Envpool", KEYCORRIDOR["env"], 256),
            {"The KeyCorridor twin alone, against envpool": (twin, 3)},
        ),
    }


def peak_memory(contender: Contender) -> tuple[float, float]:
    """Return the peak of its processes' summed resident and proportional memory, in MiB."""
    peaks, done = [0.0, 0.0], threading.Event()

    def watch(root: psutil.Process) -> None:
        while not done.wait(0.05):
            usage = [each.memory_full_info() for each in (root, *root.children(recursive=True))]
            for index, kind in enumerate(("rss", "pss")):
                total = sum(getattr(each, kind, each.rss) for each in usage)
                peaks[index] = max(peaks[index], total / 2**20)

    with started(contender) as remote:
        remote.call(rate, 0)
        watcher = threading.Thread(target=watch, args=(remote.process,))
        watcher.start()
        remote.call(rate, 0)
        done.set()
        watcher.join()
    return peaks[0], peaks[1]


def main() -> None:
    # Not at the top, since every contender's process imports this file.
    from kinlore.learn.device import has_fast_bfloat16

    every = matches(has_fast_bfloat16())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*every, "memory"], default=[*every, "memory"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each turn, at least")
    options = parser.parse_args()
    print(describe_machine())
    heading("Work", "kinlore", "Peer", "Ratio", "Target")
    for other, own in (every[name] for name in options.only if name in every):
        contenders = [other, *(contender for contender, _ in own.values())]
        theirs, *ours = duel(contenders, options.rounds, options.seconds)
        for (name, (_, target)), rates in zip(own.items(), ours, strict=True):
            row(name, spread(rates), spread(theirs), spread(ratios(rates, theirs), ".2f"), target)
    if "memory" in options.only:
        heading("Breakout, peak MiB", "kinlore", "A process per environment", "Ratio", "Target")
        peaks = map(peak_memory, (kinlore(BREAKOUT), peer("Baselines", BREAKOUT, False, True)))
        for name, own, other in zip(("Resident", "Proportional"), *peaks, strict=True):
            row(name, f"{own:,.0f}", f"{other:,.0f}", f"1/{other / own:.1f}", "1/6")


if __name__ == "__main__":
    main()

"""Which episodes an agent reports, and which discoveries are imitated and kept."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kinlore.corpus.discovery import Discovery
from kinlore.corpus.random_baseline import Baseline

WANDERING = 4  # Times a scouted path's usual length. An agent that takes longer has lost its way.
REMEMBERED_RETURNS = 100
FLOOR_PERCENTILE = 10
_RETURN_BANDS = 20


def within(discoveries: Iterable[Discovery], count: int, steps: int) -> list[Discovery]:
    """Take discoveries in order until there are `count` of them or they hold `steps` steps."""
    taken: list[Discovery] = []
    for discovery in discoveries:
        if len(taken) >= count or steps <= 0:
            break
        taken.append(discovery)
        steps -= len(discovery)
    return taken


@dataclass(frozen=True, slots=True)
class Entry:
    """A discovery of the corpus, without its actions."""

    id: int  # Later ones are higher.
    seed: int
    total: float
    length: int
    scouted: bool  # Or imported: agents could not find it again by themselves.


def worth_keeping(entries: Sequence[Entry], most: int, recent: int) -> set[int]:
    """Return the ids of a quarter that are best, a quarter to a half that are latest, and others
    that differ most: the scouted first, and one from each seed and range of return before a second.
    """
    by_merit = sorted(entries, key=lambda entry: (-entry.total, entry.length, entry.id))
    kept = {entry.id for entry in by_merit[: max(1, most // 4)]}
    latest = sorted((entry.id for entry in entries), reverse=True)
    kept.update(latest[: min(max(recent, most // 4), most // 2)])
    best, span = by_merit[0].total, by_merit[0].total - by_merit[-1].total or 1.0
    seeds: Counter[int] = Counter()
    bands: Counter[int] = Counter()
    order = {}
    for entry in sorted(by_merit, key=lambda entry: (entry.id not in kept, not entry.scouted)):
        band = int(_RETURN_BANDS * (best - entry.total) / span)
        if entry.id not in kept:
            order[entry.id] = (seeds[entry.seed], not entry.scouted, bands[band], -entry.id)
        seeds[entry.seed] += 1
        bands[band] += 1
    return kept | set(sorted(order, key=order.__getitem__)[: most - len(kept)])


class Judge:
    """Tells an agent's successes from its ordinary episodes."""

    def __init__(self, baseline: Baseline, recent_returns: Iterable[float]) -> None:
        self._baseline = baseline
        self.recent_returns = deque(recent_returns, maxlen=REMEMBERED_RETURNS)

    def is_worth_reporting(self, total: float) -> bool:
        # Once an agent always beats random play, its worst episodes would hold it back.
        self.recent_returns.append(total)
        if not self._baseline.is_success(total):
            return False
        ranked = sorted(self.recent_returns)
        return total > ranked[len(ranked) * FLOOR_PERCENTILE // 100]

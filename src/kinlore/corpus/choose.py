"""Which episodes an agent reports, and which discoveries it imitates."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from kinlore.corpus.discovery import Discovery
from kinlore.corpus.survey import Baseline

_REMEMBERED_RETURNS = 100
_FLOOR_PERCENTILE = 10


def within(discoveries: Iterable[Discovery], count: int, steps: int) -> list[Discovery]:
    """Take discoveries in order until there are `count` of them or they hold `steps` steps."""
    taken: list[Discovery] = []
    for discovery in discoveries:
        if len(taken) >= count or steps <= 0:
            break
        taken.append(discovery)
        steps -= len(discovery)
    return taken


class Judge:
    """Tells an agent's successes from its ordinary episodes."""

    def __init__(self, baseline: Baseline, recent_returns: Iterable[float]) -> None:
        self._baseline = baseline
        self.recent_returns = deque(recent_returns, maxlen=_REMEMBERED_RETURNS)

    def is_worth_reporting(self, total: float) -> bool:
        # Once an agent always beats random play, its worst episodes would hold it back.
        self.recent_returns.append(total)
        if not self._baseline.is_success(total):
            return False
        ranked = np.sort(self.recent_returns)
        return bool(total > ranked[len(ranked) * _FLOOR_PERCENTILE // 100])

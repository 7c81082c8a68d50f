"""Where a unit's time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """Each moment belongs to one phase, the innermost, so the phases add up to the whole."""

    def __init__(self, phase: str = "starting") -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._phase, self._since = phase, time.perf_counter()

    def switch(self, phase: str) -> str:
        """Begin a phase, and return the one that it ends."""
        now, ended = time.perf_counter(), self._phase
        self._seconds[ended] += now - self._since
        self._phase, self._since = phase, now
        return ended

    @contextmanager
    def phase(self, phase: str) -> Iterator[None]:
        outer = self.switch(phase)
        try:
            yield
        finally:
            self.switch(outer)

    def seconds(self) -> dict[str, float]:
        self.switch(self._phase)
        return {phase: round(seconds, 4) for phase, seconds in self._seconds.items()}

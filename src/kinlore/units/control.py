"""How a running unit shows that it is alive, and learns that it should stop."""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kinlore.base.stopwatch import Stopwatch

REPORT_SECONDS = 0.25
CHECKPOINT_SECONDS = 30.0
# A unit that is asked to stop has this long to reach a point where it can save its work.
STOP_GRACE_SECONDS = 1.5


class Stopped(BaseException):
    """The unit was asked to stop. No Exception, so that a user's `except` cannot swallow it."""


class Control:
    def __init__(self, report: Callable[[int], None] = lambda env_steps: None) -> None:
        self.count_steps: Callable[[], int] = lambda: 0  # Set by runners that spend the budget.
        self.watch = Stopwatch()
        self._report = report
        self._next_report = 0.0
        self._next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS
        self._stop_by: float | None = None

    def request_stop(self) -> None:
        self._stop_by = time.monotonic() + STOP_GRACE_SECONDS

    def pulse(self) -> None:
        now = time.monotonic()
        if now >= self._next_report:
            self._next_report = now + REPORT_SECONDS
            self._report(self.count_steps())
            if self._stop_by is not None and now >= self._stop_by:
                raise Stopped

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Keep showing life while kinlore imports PyTorch or Numba, which is no hang."""
        loaded = threading.Event()

        def report_until_loaded() -> None:
            while not loaded.wait(REPORT_SECONDS):
                self._report(0)

        reporter = threading.Thread(target=report_until_loaded, daemon=True)
        reporter.start()
        was_collecting = gc.isenabled()
        gc.disable()  # Imports make many objects, and little garbage.
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
            loaded.set()
            reporter.join()

    def safe_point(self, save: Callable[[], None]) -> None:
        """Called where the runner's state is whole: save it if that is due, and stop if asked."""
        stopping = self._stop_by is not None
        if stopping or time.monotonic() >= self._next_checkpoint:
            save()
            self._next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS
        if stopping:
            raise Stopped

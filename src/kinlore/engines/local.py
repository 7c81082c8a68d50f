"""The local engine: one worker in this process, calling the coordinator directly."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kinlore.coordinator.leases import WorkspaceCoordinator
from kinlore.coordinator.workspace import Workspace
from kinlore.units.protocol import WorkerInfo
from kinlore.worker.supervisor import Worker

_REPORT_SECONDS = 0.5


def run_locally(
    workspace: Workspace, studies: Sequence[int], slots: int, report: Callable[[], None]
) -> None:
    """Run the studies until each is done or has failed. The caller must hold them."""
    info = WorkerInfo(host="local", studies=tuple(studies))
    with _deferred_signals() as signals:
        worker = Worker(WorkspaceCoordinator(workspace), info, workspace.units, slots)
        next_report = 0.0
        try:
            while not signals:
                worker.work()
                if not worker.busy:
                    break
                if time.monotonic() >= next_report:
                    next_report = time.monotonic() + _REPORT_SECONDS
                    report()
        finally:
            worker.stop()
        report()
    if signals:
        raise KeyboardInterrupt


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that they take effect between transactions."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

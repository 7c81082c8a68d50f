"""Explain a slot that died or fell silent, and so could not explain itself."""

import signal
from pathlib import Path

from kinlore.base.system import describe_exit
from kinlore.units.protocol import Failure

_OWN_FOLDER = str(Path(__file__).parent.parent)
_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE}
_LOG_LINES = 25


def diagnose_exit(status: int, log: str) -> Failure:
    message = f"The slot {describe_exit(status)} before its unit was done."
    if tail := "\n".join(log.strip().splitlines()[-_LOG_LINES:]):
        message += f" Its log ends:\n\n{tail}"
    if status in _CRASHES or status == 0:
        return Failure(blame="unit", cause="env_error", message=message)
    return Failure(blame="host", cause="killed", message=message)


def diagnose_stall(seconds: float, log: str) -> Failure:
    message = (
        f"The environment hung: it made no progress for {seconds:g} seconds. If one of its steps "
        "can really take that long, raise stall_seconds."
    )
    # faulthandler writes each thread's stack, the innermost call first and the main thread last.
    _, timeout, dump = log.rpartition("Timeout (")
    frames = [
        line for line in dump.rpartition("\nThread ")[2].splitlines() if line.startswith("  File")
    ]
    frames = [
        frame for frame in frames if _OWN_FOLDER not in frame and "<frozen" not in frame
    ] or frames
    if timeout and frames:
        message += "\n\nIt was here (most recent call last):\n" + "\n".join(
            frames[:_LOG_LINES][::-1]
        )
    return Failure(blame="unit", cause="stalled", message=message)

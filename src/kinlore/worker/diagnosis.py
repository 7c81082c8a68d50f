"""Explain a slot that died or fell silent, and so could not explain itself."""

import signal
from pathlib import Path

from kinlore.base.system import describe_exit
from kinlore.units.protocol import Failure

_OWN_FOLDER = str(Path(__file__).parent.parent)
_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE}
_LOG_LINES = 25


def diagnose_exit(status: int, log: str, process: str = "The slot") -> Failure:
    message = f"{process} {describe_exit(status)} before its unit was done."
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
    # The slot and each of its helpers says where it is. The one in the user's code is stuck.
    stacks = [_main_stack(dump) for dump in log.split("Timeout (")[:0:-1]]
    in_user_code = [stack for stack in stacks if stack and _OWN_FOLDER not in stack[0]]
    if stack := next(iter(in_user_code or stacks), None):
        frames = [frame for frame in stack if _OWN_FOLDER not in frame] or stack
        message += "\n\nIt was here (most recent call last):\n" + "\n".join(
            frames[:_LOG_LINES][::-1]
        )
    return Failure(blame="unit", cause="stalled", message=message)


def _main_stack(dump: str) -> list[str]:
    """faulthandler writes the innermost call first, and the main thread last."""
    lines = dump.rpartition("\nThread ")[2].splitlines()
    return [line for line in lines if line.startswith("  File") and "<frozen" not in line]

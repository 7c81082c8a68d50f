"""Explain a slot that died, fell silent or met an error that it did not expect."""

import signal
from pathlib import Path
from typing import Literal

from kinlore.base.system import describe_exit
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Failure
from kinlore.worker.symptoms import find_cause

_OWN_FOLDER = str(Path(__file__).parent.parent)
_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE}
_LOG_LINES = 25


def diagnose_exit(status: int, log: str, process: str = "The slot") -> Failure:
    message = f"{process} {describe_exit(status)} before its unit was done."
    if tail := "\n".join(log.strip().splitlines()[-_LOG_LINES:]):
        message += f" Its log ends:\n\n{tail}"
    # A process that ended in order may have printed anything.
    cause = find_cause(message)[0] if status else "unknown"
    if CAUSES[cause].blame == "host" and cause != "killed":
        return Failure(blame="host", cause=cause, message=message)
    if status in _CRASHES or status == 0:
        return Failure(blame="unit", cause="env_error", message=message)
    return Failure(blame="host", cause="killed", message=message)


def diagnose_error(trace: str) -> Failure:
    """For an error that kinlore did not expect. Unless it is the host's, it would recur."""
    cause = find_cause(trace)[0]
    blame: Literal["host", "unit"] = "host" if CAUSES[cause].blame == "host" else "unit"
    return Failure(blame=blame, cause=cause, message=trace)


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

"""Explain a slot that died, fell silent or met an error that it did not expect."""

import itertools
import re
import signal

from kinlore.base.errors import WorkError
from kinlore.base.files import PACKAGE_ROOT
from kinlore.base.platform.system import describe_exit
from kinlore.base.sizes import MB
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Evidence, Failure
from kinlore.worker.log_patterns import find_cause

_OWN_FOLDER = str(PACKAGE_ROOT)
# The last three are Windows' access violation, stack overflow and abort.
_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGFPE, 0xC0000005, 0xC00000FD, 0xC0000409}
_SHORTAGES = (
    *("disk_full", "out_of_memory", "out_of_shared_memory", "too_many_open_files"),
    *("gpu_out_of_memory", "gpu_fault"),
)
_OF_THE_GPU = ("gpu_out_of_memory", "gpu_unsupported", "gpu_fault")
_OR_A_FULL_CARD = re.compile(
    r"unable to find (a valid cuDNN algorithm|an engine)|CU(DNN|BLAS)_STATUS_(NOT_INIT|INTERNAL)",
    re.IGNORECASE,
)
_LAST_SAMPLES = 4
_FULL_DISK_BYTES, _FULL_MEMORY_BYTES = MB, 64 * MB
_FULL_CARD_BYTES, _FULL_CARD_SHARE = 256 * MB, 0.05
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
    """For an error that kinlore did not expect."""
    return Failure.of(find_cause(trace)[0], trace)


def diagnose_own_error(error: WorkError | OSError) -> Failure:
    """For an error of the worker's own, as it lays a unit out or reads its result."""
    if isinstance(error, WorkError):
        return Failure.of(error.cause, str(error))
    cause = find_cause(str(error))[0]
    return Failure(blame="host", cause=cause, message=f"The worker could not go on: {error}")


def with_evidence(failure: Failure, evidence: Evidence) -> Failure:
    """A shortage on the host can show as anything, and then only the last samples tell."""
    cause, last = failure.cause, evidence.samples[-_LAST_SAMPLES:]
    worded = find_cause(failure.message)[0]
    if cause in ("killed", "unknown") or worded in _OF_THE_GPU:
        # The GPU prints a failed assertion to the log. Python sees only the next call's error.
        logged = find_cause(f"{evidence.log}\n{failure.message}")[0]
        if logged in ("device_assertion", "diverged"):
            return Failure.of(logged, failure.message)
    if cause == "env_error" and worded in _SHORTAGES:  # The environment met it first.
        cause = worded
    growth = max((b.resident - a.resident for a, b in itertools.pairwise(last)), default=0)
    card_is_full = any(
        sample.gpu_free is not None and sample.gpu_used is not None
        and sample.gpu_free < max(_FULL_CARD_BYTES, _FULL_CARD_SHARE * sample.gpu_used)
        for sample in last
    )  # fmt: skip
    if card_is_full and cause in ("gpu_unsupported", "unknown", "env_error"):
        cause = "gpu_out_of_memory" if _OR_A_FULL_CARD.search(failure.message) else cause
    elif cause in ("killed", "unknown", "corrupt_file"):
        if any(sample.free_disk < _FULL_DISK_BYTES for sample in last) and cause != "killed":
            cause = "disk_full"
        elif any(sample.free_memory < max(_FULL_MEMORY_BYTES, growth) for sample in last):
            cause = "out_of_memory" if cause == "killed" else cause
    return failure if cause == failure.cause else Failure.of(cause, failure.message)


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

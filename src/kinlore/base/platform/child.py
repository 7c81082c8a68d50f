"""Both ends of a child process that runs one of kinlore's own programs."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from kinlore.base.platform import system

ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "PYTHONHASHSEED": "0",  # An environment that iterates over a set must replay in every slot.
    "PYTHONUTF8": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    # glibc would otherwise return each large tensor to the system, and fault it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**32),
}


def start(module: str, stderr: IO[bytes] | None, *arguments: str, **variables: str) -> system.Child:
    # -P keeps the current folder, where a user may have a random.py, off the import path.
    options = [] if getattr(sys, "frozen", False) else ["-P", "-u", "-m"]
    command = [sys.executable, *options, module, *arguments]
    return system.Child(command, os.environ | ENVIRONMENT | variables, stderr)


def run(module: str, arguments: Sequence[str], stderr: IO[bytes], seconds: float) -> int:
    """Return its exit status. If it has not ended in time, it is killed with its descendants."""
    running = start(module, stderr, *arguments)
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            running.process.communicate(timeout=seconds)
    finally:
        status = running.kill()
    return status


def take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Return the pipes from and to the parent, moved out of reach of print() and input()."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def print_to(path: Path | str) -> None:
    """Append, since a slot and its helpers share one log."""
    with Path(path).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)

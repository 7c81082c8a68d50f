"""What processes use and a computer has, and how to hold them back. This differs by system too."""

import contextlib
import math
import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from kinlore.base.platform import cgroups

_LOW_NICENESS = 10


class Use(NamedTuple):
    cpu_seconds: float = 0.0
    resident: int = 0
    committed: int = 0  # Promised by the system, touched or not. On macOS, only what is resident.


def use_of(processes: Sequence[psutil.Process], *, with_ended_children: bool = True) -> Use:
    cpu_seconds, resident, committed = 0.0, 0, 0
    for process in processes:
        with contextlib.suppress(psutil.Error), process.oneshot():
            times, memory = process.cpu_times(), process.memory_info()
            cpu_seconds += sum(times[: 4 if with_ended_children else 2])
            resident += memory.rss
            committed += getattr(memory, "private", 0) or getattr(memory, "data", memory.rss)
    return Use(cpu_seconds, resident, committed)


def families(roots: Sequence[int]) -> dict[int, list[psutil.Process]]:
    """Return each of these children of this process with its descendants, in one pass."""
    found: dict[int, list[psutil.Process]] = {root: [] for root in roots}
    root_of = {root: root for root in roots}
    for process in psutil.Process().children(recursive=True):  # Parents come first.
        with contextlib.suppress(psutil.Error):
            if root := root_of.get(process.pid) or root_of.get(process.ppid()):
                root_of[process.pid] = root
                found[root].append(process)
    return found


def memory() -> tuple[int, int]:
    """Return the total and the free bytes, of the computer or of a tighter job or container."""
    system = psutil.virtual_memory()
    totals, free = zip((system.total, system.available), *cgroups.memory_limits(), strict=True)
    return min(totals), min(free)


def folder_size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total


def lower_priority() -> None:
    """Let every other program go first. Children inherit it."""
    own = psutil.Process()
    if sys.platform == "win32":
        own.nice(psutil.IDLE_PRIORITY_CLASS)
    else:
        own.nice(max(own.nice(), _LOW_NICENESS))


def confine(processes: Sequence[psutil.Process], cpus: float) -> None:
    """Keep all their threads to the same few cores. macOS has no way to."""
    if sys.platform == "darwin":
        return
    usable = psutil.Process().cpu_affinity()
    first = os.getpid() % len(usable)  # So that two workers on one computer seldom choose alike.
    cores = (usable[first:] + usable[:first])[: math.ceil(cpus)]
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            if sys.platform == "win32":
                process.cpu_affinity(cores)
            else:
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cores)


def processor_name() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor() or platform.machine()

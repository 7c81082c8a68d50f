"""The limits that Linux control groups (v1 and v2) put on this process.

Slurm, systemd and containers nest their groups, and a limit on any ancestor binds.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN = Path("/proc/self")


def cores(process: Path = _OWN) -> float:
    """Return the tightest CPU quota, or infinity."""
    quotas = [math.inf]
    for folder, is_v2 in _groups("cpu", process):
        names = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):  # No file, or "max": no quota.
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            if int(quota) > 0:
                quotas.append(int(quota) / int(period))
    return min(quotas)


def memory_limits(process: Path = _OWN) -> Iterator[tuple[int, int]]:
    """Yield each limit with the bytes that are still free under it."""
    for folder, is_v2 in _groups("memory", process):
        # Past memory.high a process lives, but is slowed almost to a halt.
        for name in ["memory.max", "memory.high"] if is_v2 else ["memory.limit_in_bytes"]:
            with contextlib.suppress(OSError, ValueError):  # No file, or "max": no limit.
                limit = int((folder / name).read_text())
                yield limit, max(limit - _memory_in_use(folder, is_v2), 0)


def _memory_in_use(folder: Path, is_v2: bool) -> int:
    """Leave out cached files, which the kernel drops when it must."""
    used = 0
    with contextlib.suppress(OSError, ValueError):  # Sandboxes show only some of these files.
        used = int((folder / ("memory.current" if is_v2 else "memory.usage_in_bytes")).read_text())
        stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        prefix = "" if is_v2 else "total_"  # In v1, only the totals include the groups below.
        used -= sum(int(stat.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return max(used, 0)


def _groups(controller: str, process: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the folders of the process's group and its ancestors, and whether each is v2."""
    try:
        memberships = [line.split(":", 2) for line in _lines(process / "cgroup")]
        mounts = [line.split(" ") for line in _lines(process / "mountinfo")]
    except OSError:  # Not Linux.
        return
    for _, controllers, group in memberships:
        is_v2 = not controllers
        if not is_v2 and controller not in controllers.split(","):
            continue
        for _, _, _, root, point, *_, kind, _, options in mounts:
            is_v1_mount = kind == "cgroup" and controller in options.split(",")
            if kind == "cgroup2" if is_v2 else is_v1_mount:
                # A container's mount begins at its own group, whose whole path is still shown.
                path, top = PurePosixPath(group), _unescape(root)
                below = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
                for ancestor in (below, *below.parents):
                    yield Path(_unescape(point), ancestor), is_v2


def _lines(file: Path) -> list[str]:
    return file.read_text(errors="surrogateescape").rstrip("\n").split("\n")


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)

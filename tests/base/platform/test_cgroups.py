import math
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from kinlore.base.platform import cgroups, resources

V2 = ("/", "cgroup2 cgroup2 rw")
V1_UNLIMITED = 2**63 - 4096


def process_in(membership, mount, files):
    """A stand-in for /proc/self, with its groups mounted where the kernel must escape the path."""
    point = Path("control groups").resolve()
    for name, text in files.items():
        (point / name).parent.mkdir(parents=True, exist_ok=True)
        (point / name).write_text(f"{text}\n")
    escaped = str(point).replace(" ", r"\040")
    Path("cgroup").write_text(f"{membership}\n")
    Path("mountinfo").write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"2 1 0:2 {mount[0]} {escaped} rw shared:9 - {mount[1]}\n"
    )
    return Path()


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("membership", "mount", "files", "cores"),
    [
        ("0::/job/step", V2, {"job/step/cpu.max": "max 100", "job/cpu.max": "250 100"}, 2.5),
        ("0::/", V2, {"cpu.max": "max 100000"}, math.inf),
        ("0::/seen/from/outside", V2, {"cpu.max": "50000 100000"}, 0.5),
        (
            "5:memory:/b\n4:cpu,cpuacct:/a/step",
            ("/", "cgroup cgroup rw,cpu,cpuacct"),
            v1_quota("a", 300_000) | v1_quota("a/step", -1) | v1_quota("b", 100_000),
            3,
        ),
        ("4:cpu:/", ("/", "cgroup cgroup rw,cpu"), v1_quota(".", -1), math.inf),
        (
            "4:cpu:/docker/1/job",
            ("/docker/1", "cgroup cgroup rw,cpu"),
            v1_quota(".", 400_000) | v1_quota("job", 200_000),
            2,
        ),
    ],
)
def test_the_tightest_cpu_quota_counts(membership, mount, files, cores):
    assert cgroups.cores(process_in(membership, mount, files)) == cores


@pytest.mark.parametrize(
    ("membership", "mount", "files", "total_and_free"),
    [
        ("0::/user.slice", V2, {"user.slice/memory.max": "max"}, (1000, 900)),
        (
            "0::/slurm/job/step",
            V2,
            {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 400}
            | {"slurm/job/memory.current": 300}
            | {"slurm/job/memory.stat": "anon 250\nactive_file 20\ninactive_file 30"},
            (400, 150),
        ),
        (  # The group's siblings have nearly filled its parent.
            "0::/a/b",
            V2,
            {"a/b/memory.max": 200, "a/b/memory.current": 10}
            | {"a/memory.max": 500, "a/memory.current": 480},
            (200, 20),
        ),
        ("0::/unit", V2, {"unit/memory.max": "max", "unit/memory.high": 300}, (300, 300)),
        (
            "4:memory:/job/step\n0::/",
            ("/", "cgroup cgroup rw,memory"),
            {"job/step/memory.limit_in_bytes": V1_UNLIMITED, "job/memory.limit_in_bytes": 400}
            | {"job/memory.usage_in_bytes": 390}
            | {"job/memory.stat": "inactive_file 0\ntotal_inactive_file 90\ntotal_active_file 0"},
            (400, 100),
        ),
        (
            "4:memory:/docker/1",
            ("/docker/1", "cgroup cgroup rw,memory"),
            {"memory.limit_in_bytes": 600, "memory.usage_in_bytes": 700},
            (600, 0),
        ),
    ],
)
def test_the_tightest_memory_limit_counts(monkeypatch, membership, mount, files, total_and_free):
    limits = cgroups.memory_limits(process_in(membership, mount, files))
    monkeypatch.setattr(cgroups, "memory_limits", lambda: limits)
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=1000, available=900)
    )
    assert resources.memory() == total_and_free


def test_a_system_without_control_groups_has_no_limits():
    nowhere = Path("missing")
    assert (cgroups.cores(nowhere), list(cgroups.memory_limits(nowhere))) == (math.inf, [])

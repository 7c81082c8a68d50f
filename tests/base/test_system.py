import math
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from kinlore.base import system


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/job/step", {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/seen/from/outside", {"cpu.max": "50000 100000"}, 0.5),
        (
            "5:memory:/a\n4:cpu,cpuacct:/a",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": "300000\n",
                "cpu,cpuacct/a/cpu.cfs_period_us": "100000\n",
            },
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_tightest_cgroup_quota_counts(tmp_path, membership, files, cores):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.cgroup_cores(tmp_path / "membership", tmp_path) == cores


def test_cpu_affinity_limits_the_usable_cores():
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    program = f"{pin}; from kinlore.base.system import usable_cores; print(usable_cores())"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"1\n"


@pytest.mark.parametrize(
    ("folder", "networked"),
    [("/shared/runs", True), ("/shared/local/runs", False), ("/shared2", False), ("/far/x", True)],
)
def test_the_nearest_mount_decides_what_is_networked(monkeypatch, folder, networked):
    table = {"/": "ext4", "/shared": "nfs4", "/shared/local": "xfs", "/far": "fuse.sshfs"}
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind, opts="rw") for at, kind in table.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert system.is_network_folder(Path(folder)) == networked

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from kinlore.base.platform import system


def test_cpu_affinity_limits_the_usable_cores():
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    program = f"{pin}; from kinlore.base.platform.system import usable_cores; print(usable_cores())"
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

import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import USER_CODE

MEMORY, ROOM_IN_MEMORY = Path("/dev/shm"), 8 * 2**30

gc.set_threshold(100_000)  # As the command does.
os.environ.setdefault("OMP_NUM_THREADS", "1")
if hasattr(os, "nice"):  # Just above a lent worker, which the other tests would otherwise starve.
    os.nice(max(0, 9 - os.nice(0)))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Each unit syncs several files, so on a disk the tests wait for much of their time."""
    builds_apps = config.option.markexpr in ("bundle", "wine")
    if builds_apps or sys.platform != "linux" or not os.access(MEMORY, os.W_OK):
        return
    can_run_programs = not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    if can_run_programs and shutil.disk_usage(MEMORY).free > ROOM_IN_MEMORY:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(MEMORY))


def pytest_collection_finish():
    gc.freeze()  # Every module has been imported by now.


@pytest.fixture(scope="session", autouse=True)
def leaving_only_failures(request, tmp_path_factory):
    yield
    if not request.session.testsfailed:
        shutil.rmtree(tmp_path_factory.getbasetemp(), ignore_errors=True)


def refuse_skips_in_ci(report):
    """A skip there would hide a package that is missing."""
    if os.environ.get("CI") and report.skipped and "GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Only a GPU's tests skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return refuse_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skips_in_ci((yield))


@pytest.fixture(autouse=True)
def in_a_users_folder(tmp_path, monkeypatch):
    for module in USER_CODE.glob("*.py"):
        shutil.copy(module, tmp_path)
    monkeypatch.chdir(tmp_path)

import os
import shutil

import pytest
from hypothesis import HealthCheck, settings
from support import USER_CODE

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

"""What commands import and start before they work."""

import subprocess
import sys

from support import CORRIDOR, Bench

import kinlore
from kinlore.base.platform import child
from kinlore.worker import slot_process

HEAVY = {"torch", "numba", "gymnasium", "minigrid", "pygame", "alembic", "tensorboard", "rich"}
ONLY_SCOUTS = {"corpus.scout_share": 1, "env_steps": 500, "corpus.scouts": 1}


def imported_by(*words):
    command = [sys.executable, "-P", "-X", "importtime", "-m", "kinlore", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_and_status_leave_the_heavy_packages_alone():
    Bench()
    assert not imported_by("status") & HEAVY
    assert not imported_by("--help") & {*HEAVY, "numpy", "pydantic", "sqlalchemy"}


def test_the_probes_process_goes_on_as_a_slot_unless_it_ran_the_users_code(monkeypatch):
    started, start = [], child.start

    def noting(*arguments, **variables):
        started.append(start(*arguments, **variables))
        return started[-1]

    monkeypatch.setattr(slot_process.child, "start", noting)
    for env, processes in (("FrozenLake-v1", 1), (CORRIDOR, 2)):
        started.clear()
        assert kinlore.train(env, settings=ONLY_SCOUTS, workers=1, quiet=True).state == "done"
        assert [each.process.returncode is not None for each in started] == [True] * processes

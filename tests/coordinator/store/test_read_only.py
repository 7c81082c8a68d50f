"""Modes do not bind root, so a real read-only folder needs a namespace."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from storing import FINISHED, HALF, RUNS, contents, crash_after, unpack_project
from support import ROOT

from kinlore import InputError
from kinlore.coordinator.store import database_copy
from kinlore.coordinator.store.study import study_names
from kinlore.coordinator.store.workspace import Workspace

READER = f"""
import pytest, kinlore
from storing import command
study = ["--study", "renamed"]
for words in (
    ["status", *study], ["results", "--csv", "r.csv"], ["search", "state:done"],
    ["export", "a", *study], ["corpus", "export", "c.jsonl", *study],
    ["hosts", "list"], ["boinc", "list"], ["backup", "copy"], ["delete", "renamed", "-w", "copy"],
    ["evaluate", "--episodes", 2, *study], ["watch", *study],
):
    command(*words)
with pytest.raises(kinlore.InputError, match="No attempt .* has failed"):
    command("explain", *study)
assert kinlore.load_agent("runs", study="renamed").steps_lived > 0
for words in (["delete", "renamed"], ["pause", "--study", "{HALF}"], ["export", "runs/a", *study]):
    with pytest.raises(kinlore.InputError, match="read-only"):
        command(*words)
"""
WITHOUT_THE_RIGHT = """
import pathlib, pytest, kinlore
from storing import command
command("status")
with pytest.raises(kinlore.InputError, match="read-only"):
    command("unit", "run", next(pathlib.Path("runs").glob("units/*/*")))
pathlib.Path("runs/kinlore.db").chmod(0)
with pytest.raises(kinlore.InputError, match="is private"):
    command("status")
pathlib.Path("runs/kinlore.db").chmod(0o400)
"""


def run(wrapper, script):
    variables = os.environ | {"PYTHONPATH": f"{ROOT / 'tests'}:{Path.cwd()}"}
    words = [*wrapper, sys.executable, "-c", script]
    done = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_reader_opens_an_older_crashed_workspace_on_a_read_only_mount():
    unpack_project(migrated=False)
    crash_after(
        f"PRAGMA journal_mode = wal; UPDATE studies SET name = 'renamed' WHERE name = '{FINISHED}'"
    )
    (RUNS / "kinlore.db-shm").unlink()
    mount = 'mount --bind -o ro runs runs && exec "$@"'
    run(["unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-c", mount, "sh"], READER)


def test_a_workspace_without_write_permission_is_read_and_left_as_it_is():
    unpack_project()
    before = contents(RUNS)
    for path in RUNS.rglob("*"):  # The folder itself stays open to side files.
        path.chmod(path.stat().st_mode & 0o555)
    try:
        run(["unshare", "--map-user=1000"] if os.geteuid() == 0 else [], WITHOUT_THE_RIGHT)
    finally:
        for path in RUNS.rglob("*"):
            path.chmod(path.stat().st_mode | 0o200)
    assert contents(RUNS) == before


def test_a_reader_follows_the_owners_work(monkeypatch):
    monkeypatch.setattr(database_copy, "_LEAST_AGE_SECONDS", -1)
    monkeypatch.setattr(database_copy, "_AGE_PER_SECOND_COPYING", 0)
    unpack_project()
    with Workspace(RUNS, read_only=True) as reader:
        with reader.database.reading() as earlier:
            before = study_names(earlier)
            crash_after("UPDATE studies SET name = name || '!'")
            with reader.database.reading() as later:
                assert study_names(later) == [f"{name}!" for name in before]
            assert study_names(earlier) == before
        with Workspace(RUNS) as owner, owner.holding("study"):
            assert (reader.is_held("study"), reader.is_held("other")) == (True, False)
        with pytest.raises(InputError, match="read-only"):
            reader.holding("study")

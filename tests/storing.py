"""What the tests of a workspace's files share."""

import sqlite3
import stat
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from support import ROOT

from kinlore.cli.app import app
from kinlore.coordinator.store.workspace import Workspace

RUNS = Path("runs")
FINISHED, HALF = "finished-s0-1e5529", "half-s0-0687f9"


def unpack_project(*, migrated=True):
    """A user's folder from the last release, with four studies in `runs`."""
    with tarfile.open(ROOT / "tests" / "stored" / "project-3.tar.xz") as archive:
        archive.extractall(filter="data")
    if migrated:
        Workspace(RUNS, create=True).close()


def command(*words):
    """Run it in this process, which raises what the command line would print."""
    app([*map(str, words)], standalone_mode=False)


def sql(statement, folder=RUNS):
    with closing(sqlite3.connect(Path(folder, "kinlore.db"), isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def crash_after(statement, folder=RUNS):
    """Leave a commit in the log alone."""
    script = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1], isolation_level=None); "
        "db.executescript(sys.argv[2]); os._exit(0)"
    )
    subprocess.run(
        [sys.executable, "-S", "-c", script, folder / "kinlore.db", statement], check=True
    )
    assert (folder / "kinlore.db-wal").stat().st_size


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files}


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def plant(*names):
    """Make files of the user's own, and return a function that lists those since harmed."""
    for file in map(Path, names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    return lambda: [n for n in names if not Path(n).exists() or Path(n).read_text() != "mine"]

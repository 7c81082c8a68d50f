"""Run a kinlore command from start to exit, with today's source or that of an earlier commit."""

import compileall
import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parent.parent
LAST_RELEASE = "6e548ad"
_POLL_SECONDS = 0.25


class Generation(NamedTuple):
    closed_at: float
    env_steps: int
    scalars: dict[str, float]


class Run(NamedTuple):
    began_at: float
    seconds: float
    cpu_seconds: float  # Of the command and all of its slots.
    peak_mib: float  # Resident, summed over those processes, so shared pages count in each.
    output: str


@contextmanager
def source_of(commit: str | None) -> Iterator[Path]:
    """Yield a commit's source folder, or today's, with the bytecode that an install would have."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "src") if commit else ROOT / "src"
        if commit:
            archive = Path(folder, "source.tar")
            subprocess.run(["git", "archive", "-o", archive, commit, "src"], cwd=ROOT, check=True)
            shutil.unpack_archive(archive, folder)
        compileall.compile_dir(source, quiet=1)
        yield source


def run(source: Path, *words: object, until: Callable[[], bool] = lambda: False) -> Run:
    """It is interrupted once `until` holds."""
    command = [sys.executable, "-P", "-m", "kinlore", *map(str, words)]
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(source), str(ROOT / "benchmarks")])
    }
    cpu_before, peak, interrupted = _children_cpu(), 0, False
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began_at = time.time()
        process = subprocess.Popen(command, env=variables, stdout=output, stderr=errors)
        while not _ends_within(process, _POLL_SECONDS):
            peak = max(peak, _resident(process.pid))
            if not interrupted and (interrupted := until()):
                process.send_signal(signal.SIGINT)
        seconds = time.time() - began_at
        output.seek(0)
        errors.seek(0)
        if process.returncode and not interrupted:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return Run(began_at, seconds, _children_cpu() - cpu_before, peak / 2**20, output.read())


def generations(workspace: Path) -> list[Generation]:
    """Read them with SQLite alone, which leaves an older format as it is."""
    address = f"{(workspace / 'kinlore.db').as_uri()}?mode=ro"
    query = "SELECT closed_at, env_steps, scalars FROM generations ORDER BY number"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            rows = connection.execute(query).fetchall()
    except sqlite3.OperationalError:  # The study has not begun.
        return []
    return [Generation(at, steps, json.loads(scalars)) for at, steps, scalars in rows]


def _ends_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Popen.wait polls at up to 50 ms, which is too coarse for `--help`."""
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.005)
    return process.returncode is not None


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _resident(pid: int) -> int:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        return sum(each.memory_info().rss for each in (parent, *parent.children(recursive=True)))
    return 0

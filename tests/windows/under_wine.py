"""Run by a Windows Python: what that system does differently."""

import mmap
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import wait_until
from windows.mock_client import suspensions

from kinlore.base.files import write_atomically
from kinlore.base.platform import windows
from kinlore.coordinator.reports.tensorboard_log import TensorBoardLog
from kinlore.coordinator.store.blobs import BlobStore
from kinlore.engines.boinc.client import Client
from kinlore.worker.limits import ResourceMonitor

IDLE = [sys.executable, "-c", "print(flush=True); import time; time.sleep(600)"]


def test_an_open_file_is_replaced_once_it_is_closed():
    (file := Path("file")).write_text("old")
    threading.Timer(0.2, file.open().close).start()
    write_atomically(file, b"new")
    assert file.read_text() == "new"


def test_a_file_that_stays_open_is_named_and_kept(monkeypatch):
    monkeypatch.setattr(windows, "_PATIENCE_SECONDS", 0.1)
    (file := Path("file")).write_text("old")
    with file.open(), pytest.raises(PermissionError, match="open in another program: 'file'"):
        write_atomically(file, b"new")
    assert (file.read_text(), list(Path().glob(".*.partial"))) == ("old", [])


def test_a_reader_of_a_blob_or_a_log_stops_nothing():
    blobs = BlobStore(Path("blobs"))
    blob = blobs.put(b"weights")
    TensorBoardLog(Path("log"))
    with (blobs.path / blob).open(), next(Path("log").iterdir()).open():
        assert blobs.put(b"weights") == blob
        blobs.remove()
        log = TensorBoardLog(Path("log"))
        log.add([SimpleNamespace(number=1, scalars={"return": 1}, closed_at=0, env_steps=9)])
    assert log.written == 1
    blobs.remove()
    assert not list(blobs.path.glob("*"))


def test_two_suspends_need_one_resume():
    with subprocess.Popen(IDLE, stdout=subprocess.PIPE) as idle:
        idle.stdout.readline()
        monitor, counts = ResourceMonitor([Slot(idle.pid)], Path(), None), []
        for paused in (True, True, False, False, True, False):
            monitor.set_paused(paused)
            counts.append(suspensions(psutil.Process(idle.pid)))
        monitor.close()
        idle.kill()
    assert counts == [1, 1, 0, 0, 1, 0]


class Slot:
    def __init__(self, pid):
        self.pid = pid


def test_a_suspended_child_ends_with_its_parent():
    script = (
        "import os, psutil; from kinlore.base.platform.system import Child; "
        f"child = Child({IDLE}, os.environ, None).process; child.stdout.readline(); "
        "psutil.Process(child.pid).suspend(); print(child.pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until(lambda: not child.is_running(), 60)


@pytest.mark.parametrize(("scope", "name"), [("Global\\", "service"), ("", "desktop")])
def test_the_clients_shared_memory_is_opened_and_never_created(scope, name):
    Path("init_data.xml").write_text(f"<comm_obj_name>{name}</comm_obj_name>")
    Client()
    assert windows.open_shared_memory(f"shm_{name}", 1) is None
    with mmap.mmap(-1, 8192, f"{scope}shm_{name}") as memory:
        memory.write(b"\1<suspend/>\0")
        (client := Client()).poll()
        assert (client.suspended, memory[0]) == (True, 0)

"""The launcher and its worker as real processes, with the test in the client's place."""

import mmap
import re
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from boinc_project import open_project, report, write_app
from fleet import NO_CORPUS
from support import wait_until

from kinlore.coordinator.store.schema import attempts
from kinlore.engines.boinc import client, task_file
from kinlore.engines.boinc.unpacking import unpacked

SLOW = NO_CORPUS | {"population.size": 1, "population.generations": 1, "env_steps": 1500}


class Slot:
    def __init__(self, task_input, archive):
        self.path, self.project = Path("slot").resolve(), Path("project").resolve()
        for folder in (self.path, self.project):
            folder.mkdir()
        (self.project / "in").write_bytes(task_input)
        Path(archive).rename(self.project / "app_1.zip")
        for name, target in (("task.in", "in"), ("task.out", "out"), ("app.zip", "app_1.zip")):
            (self.path / name).write_text(f"<soft_link>../project/{target}</soft_link>\n")
        (self.path / "boinc_mmap_file").write_bytes(bytes(8192))
        with (self.path / "boinc_mmap_file").open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 8192)
        self.told = dict.fromkeys(("current_cpu_time", "checkpoint_cpu_time", "fraction_done"), 0)

    def start(self, client_pid=0):
        facts = {"client_pid": client_pid, "wu_cpu_time": self.told["checkpoint_cpu_time"]}
        (self.path / "init_data.xml").write_text(
            "".join(f"<{n}>{v}</{n}>" for n, v in facts.items())
        )
        command = [sys.executable, "-m", "kinlore.engines.boinc.launcher"]
        # A service's own temporary folder may not be writable.
        variables = {"PATH": "", "TMPDIR": "/nonexistent", "HOME": "/nonexistent"}
        return subprocess.Popen(command, cwd=self.path, env=variables, stderr=subprocess.PIPE)

    def send(self, message, offset=0):
        self.memory[offset + 1 : offset + len(message) + 2] = message.encode() + b"\0"
        self.memory[offset] = 1

    def poll(self):
        self.send("<heartbeat/>", 4096)
        if self.memory[5120]:
            text, self.memory[5120] = self.memory[5121:6144].decode(), 0
            self.told |= {
                name: float(value) for name, value in re.findall(r"<(\w+)>([\d.]+)<", text)
            }
        return self.told

    def wait(self, process):
        wait_until(lambda: self.poll() and process.poll() is not None)
        self.poll()
        assert not process.communicate()[1]
        return process.returncode, (self.path / "boinc_finish_called").exists()


def states(process):
    return {child.status() for child in psutil.Process(process.pid).children()[0].children(True)}


def test_it_pauses_quits_outlives_no_client_and_finishes_from_its_checkpoints():
    with open_project("toy_envs:Faulty-v0", SLOW | {"env_kwargs.fault": "slow"}) as site:
        pc = site.volunteer()
        (task,) = pc.call()
        slot = Slot(task.download(), "runs/app.zip")
        first = slot.start()
        wait_until(lambda: slot.poll()["fraction_done"] > 0)
        assert "target_env_steps: 1500" in (slot.path / "conf.yaml").read_text()
        for message, paused in [("<suspend/>", True), ("<resume/>", False), ("<suspend/>", True)]:
            slot.send(message)
            wait_until(
                lambda paused=paused: slot.poll() and ("stopped" in states(first)) == paused, 20
            )

        assert slot.wait(slot.start()) == (0, False)  # Trap 4: a second copy in the slot.
        assert len((slot.path / "boinc_temporary_exit").read_text().splitlines()) == 2

        slot.send("<quit/>")
        assert slot.wait(first) == (0, False)
        saved = dict(slot.told)
        assert 0 < saved["checkpoint_cpu_time"] <= saved["current_cpu_time"]

        mortal = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
        second = slot.start(mortal.pid)
        wait_until(lambda: slot.poll()["fraction_done"] > saved["fraction_done"])
        family = psutil.Process(second.pid).children(recursive=True)
        mortal.communicate(b"\n")
        assert slot.wait(second) == (0, False)
        assert not any(process.is_running() for process in family)

        assert slot.wait(slot.start()) == (0, True)
        assert slot.told["fraction_done"] == 1
        assert slot.told["current_cpu_time"] > saved["current_cpu_time"] + 1
        output = (slot.project / "out").read_bytes()
        assert "Resumed from a checkpoint" in task_file.unseal(output)[0]["evidence"]["log"]
        task.upload(output)
        pc.call(report(task.name))
        assert site.served.status.env_steps == 1500


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        ({}, "env_error"),
        ({"worker": '#!/bin/sh\nprintf "]]>\\001<x> $PWD" >&2\nkill -ILL $$\n'}, "cpu_unsupported"),
        (None, "corrupt_file"),
    ],
)
def test_trap_3_a_failure_is_a_successful_task_with_the_cause_in_its_output(app, cause):
    settings = {"corpus.scout_share": 1, "env_kwargs.fault": "raise"}
    with open_project(
        "toy_envs:Faulty-v0",
        settings | {"env_kwargs.trigger": "work", "share_arguments": ["fault", "trigger"]},
    ) as site:
        pc = site.volunteer()
        (task,) = pc.call()
        write_app("app", **app or {})
        if app is None:
            Path("app.zip").write_bytes(b"damaged")
        slot = Slot(task.download(), "app.zip")
        assert slot.wait(slot.start()) == (0, True)
        output = (slot.project / "out").read_bytes()
        task.upload(output)
        pc.call(report(task.name))
    assert site.served.rows(attempts, id=task.attempt)[0].cause == cause
    if cause != "env_error":  # The worker reports that one itself.
        assert re.fullmatch(r"[^<>\x00-\x09]+\n", (slot.path / "stderr.txt").read_text())
    assert str(slot.path).encode() not in output


def test_a_damaged_copy_is_repaired_and_an_old_one_removed():
    for name in ("old", "new"):
        write_app(name, name)
    old, folder = (unpacked(Path(f"{name}.zip"), lambda: None) for name in ("old", "new"))
    note, program = folder / "_internal/note.txt", folder / task_file.PROGRAM
    note.write_text("NEW" + "new" * 999)
    program.unlink()
    assert old.exists()
    Path("old.zip").unlink()
    unpacked(Path("new.zip"), lambda: None)
    assert (note.read_text(), program.stat().st_mode & 0o111, old.exists()) == (
        "new" * 1000,
        0o111,
        False,
    )


def test_tasks_that_unpack_at_once_all_get_a_whole_copy():
    files = {f"{number % 5}/{number}": bytes([number]) * 50_000 for number in range(40)}
    with zipfile.ZipFile("app.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)

    def start(_):
        folder = unpacked(Path("app.zip"), lambda: None)
        return {name: (folder / name).read_bytes() for name in files} == files

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(start, range(4)))


def test_missing_heartbeats_end_it_but_a_computers_sleep_does_not(monkeypatch):
    Path("boinc_mmap_file").write_bytes(bytes(8192))
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    watched, wanted = client.Client(), []
    for seconds in [3600] + [1] * 31:
        now[0] += seconds
        watched.poll()
        wanted.append(watched.wants_exit)
    assert wanted == [False] * 30 + [True] * 2

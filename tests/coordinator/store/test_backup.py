import json
import shutil
from pathlib import Path

import pytest
from storing import FINISHED, RUNS, command, contents, crash_after, mode, plant, sql, unpack_project
from support import Bench, learning_in

from kinlore import InputError, WorkError
from kinlore.coordinator.store import backup
from kinlore.coordinator.store.backup import INCOMPLETE_FILE, back_up
from kinlore.coordinator.store.maintenance import needed_blobs
from kinlore.coordinator.store.restore import restore
from kinlore.coordinator.store.workspace import Workspace

COPY = Path("copy")
LATER_WORK = "UPDATE studies SET name = name || '-later'; DELETE FROM attempts; VACUUM"


def names(folder=RUNS):
    with Workspace(folder):
        assert sql("PRAGMA integrity_check", folder) == [("ok",)]
        return [name for (name,) in sql("SELECT name FROM studies ORDER BY id", folder)]


def test_a_study_goes_on_during_a_backup_which_is_whole(monkeypatch):
    bench = Bench()
    bench.finish(bench.run(until=learning_in(2)))
    needed, copy_files = bench.read(needed_blobs), backup._Copier.copy_files

    def slowly(*arguments):
        bench.run()
        copy_files(*arguments)

    monkeypatch.setattr(backup._Copier, "copy_files", slowly)
    with Workspace(RUNS) as workspace:
        assert back_up(workspace, COPY).lost == []
    assert bench.status.state == "done"
    assert {file.name for file in COPY.glob("blobs/*/*")} == needed
    assert {file.name for file in RUNS.glob("blobs/*/*")} == bench.read(needed_blobs) != needed
    with bench.workspace.database.writing():  # Nor does a backup wait for a writer.
        monkeypatch.undo()
        assert back_up(bench.workspace, bench.workspace.path.with_name("second")).lost == []


def test_all_that_is_sound_is_saved_the_rest_is_named_and_a_retry_completes_it(capsys):
    unpack_project()
    command("backup", "whole")
    whole = contents("whole/blobs")
    missing, damaged = (RUNS / "blobs" / name for name in sorted(whole)[:2])
    missing.unlink()
    damaged.write_bytes(b"rot")
    capsys.readouterr()
    with pytest.raises(WorkError) as raised:
        command("backup", COPY, "--json")
    lost = json.loads(capsys.readouterr().out)["lost"]
    assert [(missing.name in s, "is missing" in s, "is damaged" in s) for s in lost] == [
        (True, True, False),
        (False, False, True),
    ]
    assert damaged.name in str(raised.value)
    assert damaged.name in (COPY / INCOMPLETE_FILE).read_text()
    assert (len(contents(COPY / "blobs")), names(COPY)) == (len(whole) - 2, names())
    shutil.copytree("whole/blobs", RUNS / "blobs", dirs_exist_ok=True)
    shutil.copytree(COPY, "stale")
    command("backup", COPY)
    assert contents(COPY / "blobs") == whole
    sql("UPDATE studies SET name = name || '-later'")
    for finished_or_of_another_instant in (COPY, "stale"):
        with pytest.raises(InputError, match="exists already"):
            command("backup", finished_or_of_another_instant)


def test_an_interrupted_backup_is_no_workspace_and_blocks_no_retry(monkeypatch):
    unpack_project()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(backup._Copier, "_copy_file", lambda *_: 1 / 0)
        command("backup", COPY)
    assert (Workspace.exists(COPY), bool(contents(COPY / "blobs"))) == (False, True)
    command("backup", COPY)
    assert (names(COPY), (COPY / INCOMPLETE_FILE).exists()) == (names(), False)


def test_a_backup_and_a_restore_keep_strict_modes():
    unpack_project()
    strict = {".": 0o750, "kinlore.db": 0o600, "blobs": 0o700, "boinc/secret": 0o600}
    for name, bits in strict.items():
        (RUNS / name).chmod(bits)
    COPY.mkdir()
    command("backup", COPY)
    command("restore", COPY, "-w", "new")
    for folder in (COPY, Path("new")):
        assert {name: mode(folder / name) for name in strict} == strict
    (COPY / "kinlore.db").chmod(0o644)
    command("restore", COPY)
    assert mode(RUNS / "kinlore.db") == 0o600


def test_a_backup_may_be_copied_over_a_crashed_workspace():
    unpack_project()
    command("backup", COPY)
    before = names(COPY)  # Looking at it must not spoil this.
    crash_after(LATER_WORK)
    shutil.copy(COPY / "kinlore.db", RUNS)
    assert names() == before


def test_restore_keeps_the_crashed_workspace_whole_and_the_users_files_in_place():
    unpack_project()
    command("backup", COPY)
    before, untouched = names(), contents(COPY)
    harmed = plant("runs/blobs/1/mine", "runs/uploads/mine", "runs/tensorboard/mine/events")
    crash_after(LATER_WORK)
    report, aside = restore(COPY, RUNS)
    assert (report.studies, report.lost, names(), harmed()) == (before, [], before, [])
    assert names(aside) == [f"{name}-later" for name in before]
    assert contents(COPY) == untouched
    assert contents(aside / "blobs").items() >= contents(COPY / "blobs").items()
    command("export", "agent.safetensors", "--study", FINISHED)


@pytest.mark.parametrize("harm", [lambda f: f.write_bytes(b"x" * 9999), Path.unlink])
def test_restore_mends_a_ruined_database_and_takes_what_the_backup_lacks(harm):
    unpack_project()
    command("backup", COPY)
    whole = contents(COPY / "blobs")
    next(COPY.glob("blobs/*/*")).write_bytes(b"rot")
    harm(RUNS / "kinlore.db")
    with pytest.raises(InputError, match="kinlore restore"):
        Workspace(RUNS, create=True)
    command("restore", COPY)
    assert (names(), contents(RUNS / "blobs")) == (names(COPY), whole)


def test_restore_refuses_a_workspace_in_use_and_a_damaged_backup():
    unpack_project()
    command("backup", COPY)
    with Workspace(RUNS), pytest.raises(InputError, match="Another process is using"):
        command("restore", COPY)
    with pytest.raises(InputError, match="not a backup"):
        command("restore", "agents")
    with pytest.raises(InputError, match="into itself"):
        command("restore", RUNS)
    [(page,)] = sql("SELECT rootpage FROM sqlite_master WHERE name = 'agents'", COPY)
    with (COPY / "kinlore.db").open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)
    before = contents(RUNS)
    with pytest.raises(InputError, match="nothing was restored"):
        command("restore", COPY)
    assert contents(RUNS) == before
    with pytest.raises(WorkError, match="is damaged"):
        command("backup", "rescued", "-w", COPY)
    assert contents("rescued/blobs") == contents(COPY / "blobs")

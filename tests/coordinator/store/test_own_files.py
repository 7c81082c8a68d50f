import shutil
from pathlib import Path

import pytest
from storing import HALF, RUNS, command, plant, unpack_project
from support import Bench, learning_in

from kinlore import InputError
from kinlore.coordinator.reports.tensorboard_log import TensorBoardLog
from kinlore.coordinator.store.maintenance import delete_study, drop_unused_uploads
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.control import Control
from kinlore.units.runners.run import run_unit
from kinlore.worker.workdirs import SlotFolders, is_free_for_slots

HASH = "ab" * 32


def test_a_workspace_in_the_users_folder_removes_nothing_of_theirs():
    inside = ("a", "photos/a", "1/a", "77/a")
    harmed = plant(
        *(f"{top}/{rest}" for top in ("uploads", "blobs") for rest in inside),
        f"blobs/sha256/{HASH}", "tensorboard/study/events.out.tfevents.1.pc", "tensorboard/other/a",
        "units/study/notes.txt", "units/study/lesson-1/a", "boinc/tasks/1.txt",
        "Dec29_pc/events.out.tfevents.2.pc",
    )  # fmt: skip
    bench = Bench(path=".")
    TensorBoardLog(bench.workspace.logs / "study")
    bench.run()
    bench.workspace.uploads(77).put(b"left by a kill")
    drop_unused_uploads(bench.workspace)
    delete_study(bench.workspace, "study")
    assert harmed() == []
    folders = ("uploads", "blobs", "tensorboard")
    left = [file for top in folders for file in Path(top).rglob("*") if file.is_file()]
    assert {file.read_bytes() for file in left} == {b"mine"}


def test_files_that_a_new_study_would_take_for_its_own_are_refused():
    plant(f"blobs/1/{HASH}")
    with pytest.raises(InputError, match="a new study would replace them"):
        Workspace(Path(), create=True)
    assert not Path("kinlore.db").exists()


def test_delete_removes_a_studys_units_and_logs():
    unpack_project()
    TensorBoardLog(RUNS / "tensorboard" / HALF)
    command("delete", HALF)
    assert list(RUNS.glob(f"*/{HALF}")) == []


def test_a_unit_spares_the_users_output_and_checkpoints():
    unpack_project()
    bench = Bench(path="other")
    folder = bench.lay_out(bench.run(until=learning_in(1)))
    names = ("output/a.csv", "output/mine.safetensors", "checkpoints/model.pt", "checkpoints/b/c")
    harmed = plant(*(folder.path / name for name in names))
    agent = shutil.copy("agents/cartpole.safetensors", folder.output)
    shutil.copy(next(Path("unit/checkpoints").iterdir()), folder.output / "earlier.safetensors")
    run_unit(folder.path, Control(), 1)
    folder.check_can_run()
    assert (harmed(), Path(agent).exists()) == ([], True)
    assert not (folder.output / "earlier.safetensors").exists()
    harmed = plant(folder.output / "manifest.json")
    with pytest.raises(InputError, match="would be replaced"):
        command("unit", "run", folder.path)
    assert harmed() == []


@pytest.mark.parametrize("name", ["slot-0/tmp/a", "slot-1/a", "lock", "identity", "server"])
def test_a_worker_takes_no_folder_with_the_users_files(name):
    work = Path("work")
    SlotFolders(work, 2, "", None)
    assert is_free_for_slots(work)
    plant(work / name)
    assert not is_free_for_slots(work)


def test_a_worker_with_fewer_slots_removes_only_what_slots_write():
    work = Path("work")
    SlotFolders(work, 3, "", None)
    plant("work/slot-2/unit/conf.yaml", "work/slot-2/receipt.json")
    harmed = plant("work/slot-1/data.csv", "work/slot-9/data.csv")
    SlotFolders(work, 1, "", None)
    assert (harmed(), Path("work/slot-2").exists()) == ([], False)

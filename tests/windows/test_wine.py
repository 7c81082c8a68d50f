"""kinlore on a Windows Python under Wine, against a server on Linux.

To try a change to these tests alone, set KINLORE_TEST_APP to what `boinc bundle --include toy_envs
-o FILE` wrote under Wine.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from boinc_project import open_project, report
from fleet import NO_CORPUS
from support import ROOT, TINY, USER_CODE, sets, wait_until

from kinlore.api import boinc
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.schema import attempts
from kinlore.engines.boinc import task_file

pytestmark = pytest.mark.wine

HERE, WINE = Path(__file__).parent, Path(sys.prefix, "wine")
ONE_UNIT = NO_CORPUS | {"population.size": 1, "population.generations": 1}


@pytest.fixture(autouse=True)
def wine_server():
    """Started first, or it would inherit a test's pipes and keep them open."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run([WINE / "wineserver", "--persistent"], **quiet)
    subprocess.run([WINE / "wine", "wineboot"], **quiet)
    yield
    subprocess.run([WINE / "wineserver", "--kill"], **quiet)
    subprocess.run([WINE / "wineserver", "--wait"], **quiet)


def start(*words):
    """With pipes, since Python cannot start under Wine if its output goes to a file."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([WINE / "python", *map(str, words)], text=True, **pipes)


def python(*words):
    process = start(*words)
    output, errors = process.communicate(timeout=1500)
    logs = [file.read_text(errors="replace") for file in Path().glob("BOINC/slots/*/*.txt")]
    assert process.returncode == 0, "\n".join([output, errors, *logs])
    return output


def test_files_processes_and_shared_memory():
    files = [HERE / "under_wine.py", ROOT / "tests/base/test_study_paths.py"]
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", *(f"Z:{file}" for file in files))


def test_train_a_study_that_is_named_like_a_device():
    words = ["train", "CartPole-v1", "--name", "aux", *sets(TINY | {"population.generations": 2})]
    status = json.loads(python("-m", "kinlore", *words, "--json"))
    assert (status["state"], status["generation"]) == ("done", 2)
    assert len(list(Path("runs").glob("tensorboard/aux~*/events.*"))) == 1


def test_join_learns_with_pytorch():
    with open_project("CartPole-v1", ONE_UNIT | {"learner.novelty.enabled": True}) as site:
        token = site.served.write(lambda study: accounts.invite(study.connection, "ada", 0))
        host = start("-m", "kinlore", "join", site.http.base_url, f"--token={token}", "--cpus=1")
        wait_until(lambda: host.poll() is not None or site.served.status.env_steps)
        assert host.poll() is None, host.communicate()
        assert not site.served.rows(attempts, state="failed")


def lay_out(slot, **files):
    slot.mkdir(parents=True)
    names = {
        "task": task_file.INPUT_NAME,
        "out": task_file.OUTPUT_NAME,
        "app": task_file.ARCHIVE_NAME,
    }
    for role, file in files.items():
        link = os.path.relpath(file, slot)
        (slot / names[role]).write_text(f"<soft_link>{link}</soft_link>\r\n")


def test_the_app_lives_a_tasks_whole_life_and_its_result_is_accepted():
    app = Path(os.environ.get("KINLORE_TEST_APP", "app"))
    if not app.exists():
        python("-m", "kinlore", "boinc", "bundle", "--include", "toy_envs", "-o", app)
    slow = ONE_UNIT | {"env_steps": 4000, "env_kwargs.fault": "slow"}
    with open_project("toy_envs:Faulty-v0", slow) as site:
        boinc.add(Path("runs"), app, None)
        pc = site.volunteer(platform="windows_x86_64")
        (task,) = pc.call()
        assert task.result.findtext("plan_class") == "small"
        (project := Path("BOINC/projects/kinlore.example.org")).mkdir(parents=True)
        for info in pc.reply.iterfind("file_info[file_signature]"):
            data = site.http.get(info.findtext("download_url")).content
            (project / info.findtext("name")).write_bytes(data)
        (launcher,), (archive,) = project.glob("*.exe"), project.glob("*.zip")
        with zipfile.ZipFile(archive) as contents:
            held = {name.split("/")[1] for name in contents.namelist() if "/" in name}
            assert not held & {"torch", "numba", "llvmlite", "pygame", "matplotlib", "plotly"}
            assert (
                contents.read("_internal/toy_envs.py") == (USER_CODE / "toy_envs.py").read_bytes()
            )
        (project / "in").write_bytes(task.download())
        (damaged := project / "damaged.zip").write_text("damaged")
        lay_out(Path("BOINC/slots/0"), task=project / "in", out=project / "out", app=archive)
        lay_out(Path("BOINC/slots/1"), task=project / "in", out=project / "out1", app=damaged)

        python(f"Z:{HERE}/mock_client.py", "BOINC", launcher)

        output = (project / "out").read_bytes()
        task.upload(output)
        pc.call(report(task.name))
        (attempt,) = site.served.rows(attempts, id=task.attempt)
        assert (attempt.state, attempt.env_steps) == ("done", 4000), attempt.message
    header = task_file.unseal(output)[0]
    assert (header["manifest"]["kind"], header["manifest"]["device"]) == ("learn", "cpu, fused")
    assert "Resumed from a checkpoint" in header["evidence"]["log"]
    assert "damaged.zip is damaged" in Path("BOINC/slots/1/stderr.txt").read_text()
    shutil.rmtree("BOINC")

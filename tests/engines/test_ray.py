import json
import tempfile
import zipfile
from io import BytesIO
from pathlib import Path

from isolation import run_isolated
from support import TINY, cli, cli_json

import kinlore
from kinlore.api.agent_file import open_study
from kinlore.coordinator.store import agent_store
from kinlore.engines.code_archive import pack_code

MODULE = """
import os, time
import gymnasium

class Gated(gymnasium.Wrapper):
    def step(self, action):
        while os.path.exists(os.environ.get("GATE", "")):
            time.sleep(0.05)
        return super().step(action)

def make():
    return Gated(gymnasium.make("CartPole-v1", max_episode_steps=200))
"""
SETTINGS = TINY | {"population.size": 4, "population.generations": 2, "stall_seconds": 900}


def test_a_study_from_a_laptop_on_nodes_that_come_and_go_ends_as_it_would_locally(monkeypatch):
    Path("my_pole.py").write_text(MODULE)
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # Its sockets need a short path.
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        variables |= {"HOME": scratch, "RAY_TMPDIR": scratch, "TMPDIR": scratch}
        variables |= {"RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S": "300"}
        variables |= {"GRPC_ENABLE_FORK_SUPPORT": "0"}  # Its handlers race with Ray Client's forks.
        script = Path(__file__).with_name("ray_cluster.py")
        run_isolated(script, json.dumps(SETTINGS), seconds=1200, **variables)
    status, errors = json.loads(Path("status.json").read_text()), Path("errors.txt").read_text()
    assert (status["state"], "Traceback" in errors) == ("done", False), errors
    assert float(Path("loss.txt").read_text()) < 1e-3
    nodes = cli_json("hosts", "list")["hosts"]
    assert [node["failed"] for node in nodes] == [0, 0]

    Path("my_pole.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    local = kinlore.train("my_pole:make", settings=SETTINGS, workspace="local", workers=1)
    assert (local.env_steps, local.best.plain()) == (status["env_steps"], status["best"])
    with open_study(Path("local"), None) as study:
        assert Path("runs/blobs/1", agent_store.best(study).checkpoint).is_file()


def test_no_cluster_is_ever_started(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert (
        "joins a cluster that exists" in cli("train", "cartpole", "--engine", "ray", code=2).stderr
    )
    assert not Path("runs").exists()


def test_a_archive_has_the_folders_modules_and_its_imported_packages_whole():
    for name in ("maze/__init__.py", "maze/levels/1.txt", "maze/.git/x", "other/a.py", "notes.txt"):
        Path("code", name).parent.mkdir(parents=True, exist_ok=True)
        Path("code", name).touch()
    Path("code/lazy.py").touch()
    names = zipfile.ZipFile(BytesIO(pack_code(["code"], ["maze.rooms"]))).namelist()
    assert names == ["0/lazy.py", "0/maze/__init__.py", "0/maze/levels/1.txt"]

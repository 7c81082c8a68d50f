import json
import sys
import tempfile
import zipfile
from io import BytesIO
from pathlib import Path

from isolation import run_isolated
from support import Bench, cli, cli_json

from kinlore.coordinator import agent_store
from kinlore.engines.parcel import pack_code

MODULE = """
import gymnasium

def make():
    return gymnasium.make("CartPole-v1", max_episode_steps=200)
"""
SETTINGS = {"env_steps": 75_000, "population.size": 3, "population.generations": 12}
SETTINGS |= {"population.eval_episodes": 4, "learner.num_envs": 8, "learner.rollout_steps": 64}
SETTINGS |= {"learner.epochs": 6}


def test_a_study_learns_on_nodes_that_come_and_go_and_ends_as_it_would_locally():
    Path("my_pole.py").write_text(MODULE)
    with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # Its sockets need a short path.
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        variables |= {"HOME": scratch, "RAY_TMPDIR": scratch, "TMPDIR": scratch}
        script = Path(__file__).with_name("ray_cluster.py")
        run = run_isolated(script, json.dumps(SETTINGS), seconds=400, **variables)
    status = json.loads(Path("status.json").read_text())
    assert (status["state"], status["best"]["mean_return"] > 150) == ("done", True)
    assert "was lost. Its units run again" in run.stderr
    assert float(Path("loss.txt").read_text()) < 1e-3
    nodes = cli_json("hosts", "list")["hosts"]
    assert [(node["done"] > 0, node["failed"]) for node in nodes] == [(True, 0)] * 3

    Path("my_pole.py").write_text(MODULE)
    sys.path.insert(0, str(Path.cwd()))
    local = Bench("my_pole:make", SETTINGS, path="local")
    local.run()
    sys.path.pop(0)
    assert (local.status.env_steps, local.status.best.plain()) == (
        status["env_steps"],
        status["best"],
    )
    assert Path("runs/blobs/1", local.read(agent_store.best).checkpoint).is_file()


def test_no_cluster_is_ever_started(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert (
        "joins a cluster that exists" in cli("train", "cartpole", "--engine", "ray", code=2).stderr
    )
    assert not Path("runs").exists()


def test_a_parcel_has_the_folders_modules_and_its_imported_packages_whole():
    for name in ("maze/__init__.py", "maze/levels/1.txt", "maze/.git/x", "other/a.py", "notes.txt"):
        Path("code", name).parent.mkdir(parents=True, exist_ok=True)
        Path("code", name).touch()
    Path("code/lazy.py").touch()
    names = zipfile.ZipFile(BytesIO(pack_code(["code"], ["maze.rooms"]))).namelist()
    assert names == ["0/lazy.py", "0/maze/__init__.py", "0/maze/levels/1.txt"]

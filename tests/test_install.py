import json
from pathlib import Path

import pytest
from installing import git_url, install, run, wheel
from support import ROOT, sets


@pytest.fixture(autouse=True)
def away_from_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def train(settings):
    status = json.loads(run("env/bin/kinlore", "train", "cartpole", *sets(settings), "--json"))
    assert (status["state"], status["env"]) == ("done", "CartPole-v1")


def files_in(package):
    files = (file for file in package.rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(package) for file in files if file.is_file()}


def test_an_installed_wheel_compiles_its_kernels_and_trains():
    install(wheel)
    train({"env_steps": 5000})


def test_an_install_from_git_has_every_file_and_scouts():
    install(git_url)
    (installed,) = Path("env").glob("lib/*/site-packages/kinlore")
    assert files_in(installed) == files_in(ROOT / "src" / "kinlore")
    train({"env_steps": 500, "corpus.scout_share": 1, "stop_at": None})

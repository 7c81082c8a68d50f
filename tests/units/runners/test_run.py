import contextlib
import subprocess
import sys

import pytest
import yaml
from support import Bench, StopAt, learning_in

from kinlore import InputError, WorkError
from kinlore.units.control import Control, Stopped
from kinlore.units.runners.run import run_unit

TIMES = {"seconds", "phases"}


@pytest.fixture
def folder():
    bench = Bench("CartPole-v1", {"population.group_size": 2, "env_steps": 5000})
    return bench.lay_out(bench.run(until=learning_in(2)))


def test_a_stopped_unit_goes_on_from_its_checkpoint_to_the_same_result(folder):
    whole = run_unit(folder.path, Control())
    resumed, stops = run_in_pieces(folder, 2)
    assert 2 <= stops < 10
    assert (resumed.files, resumed.metrics, resumed.env_steps) == (
        whole.files,
        whole.metrics,
        whole.env_steps,
    )


def run_in_pieces(folder, safe_points):
    """Return the manifest, and the number of stops."""
    for stops in range(200):
        with contextlib.suppress(Stopped):
            return run_unit(folder.path, StopAt(safe_points)), stops
    pytest.fail("it starts over each time")


def scouting_unit(env, env_steps):
    """The second round's, so that it goes on from a verified frontier if the first left one."""
    only = {"corpus.scout_share": 1, "corpus.scouts": 1, "population.generations": 2}
    bench = Bench(env, only | {"env_steps": env_steps, "max_episode_steps": 200})
    lease = bench.run(until=lambda lease: lease.conf.task.kind == "scout" and bench.tasks("verify"))
    return bench.lay_out(lease)


@pytest.mark.parametrize(
    ("env", "env_steps"),
    [
        ("MiniGrid-DoorKey-8x8-v0", 40_000),
        ("MiniGrid-KeyCorridorS6R3-v0", 20_000),
        ("MountainCar-v0", 20_000),
        ("Pendulum-v1", 20_000),
        ("ALE/MontezumaRevenge-v5", 3_000),
    ],
)
def test_a_stopped_scout_goes_on_from_its_checkpoint_to_the_same_result(env, env_steps):
    folder = scouting_unit(env, env_steps)
    whole = run_unit(folder.path, Control())
    resumed, stops = run_in_pieces(folder, 3)
    assert stops >= 2 and whole.files
    assert resumed.model_dump(exclude=TIMES) == whole.model_dump(exclude=TIMES)


def test_a_scout_keeps_no_checkpoint_past_its_limit_and_ignores_a_damaged_one(monkeypatch):
    folder = scouting_unit("MiniGrid-KeyCorridorS6R3-v0", 20_000)
    whole = run_unit(folder.path, Control())
    with pytest.raises(Stopped):
        run_unit(folder.path, StopAt(3))
    (saved,) = folder.checkpoints.iterdir()
    saved.write_bytes(b"damaged")
    monkeypatch.setattr("kinlore.units.runners.scout_loop._MOST_CHECKPOINT_BYTES", 100)
    with pytest.raises(Stopped):
        run_unit(folder.path, StopAt(3))
    assert saved.read_bytes() == b"damaged"
    assert run_unit(folder.path, Control()).files == whole.files


def test_conf_is_plain_yaml_with_the_steps_and_every_setting(folder):
    conf = yaml.safe_load((folder.path / "conf.yaml").read_text())
    assert 0 < conf["start_env_steps"] < conf["target_env_steps"]
    assert conf["settings"]["learner"]["num_envs"] == 4
    assert [agent["name"] for agent in conf["task"]["agents"]] == ["g2-a0", "g2-a1"]


@pytest.mark.parametrize("damage", ["missing", "damaged"])
def test_a_lost_parent_is_an_error_and_never_a_fresh_start(folder, damage):
    parent = folder.path / "inputs" / folder.read_conf().task.agents[0].parent
    parent.unlink() if damage == "missing" else parent.write_bytes(b"noise")
    with pytest.raises(WorkError, match=damage):
        run_unit(folder.path, Control())


def test_a_newer_unit_is_refused_by_name(folder):
    conf = folder.path / "conf.yaml"
    conf.write_text(conf.read_text().replace("format: 3", "format: 99"))
    with pytest.raises(InputError, match="format version 99"):
        run_unit(folder.path, Control())


@pytest.mark.parametrize("kind", ["scout", "verify"])
def test_scouting_and_verifying_need_no_pytorch(kind):
    bench = Bench(settings={"env_steps": 20_000})
    folder = bench.lay_out(bench.run(until=lambda lease: lease.conf.task.kind == kind))
    program = f"""
import pathlib, sys
from kinlore.units.runners.run import Control, run_unit
run_unit(pathlib.Path({str(folder.path)!r}), Control())
print("torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"False\n"


def test_a_broken_conf_is_refused_with_its_line(folder):
    for text in ("[" * 200_000, "a: 1\na: 2", "a: [1", "a: !!python/name:os.abort"):
        (folder.path / "conf.yaml").write_text(text)
        with pytest.raises(InputError, match=r"conf\.yaml, line \d"):
            folder.read_conf()

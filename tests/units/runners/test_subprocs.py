"""Units with more than one core: environments in helper processes, and A3C."""

import re
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from filelock import FileLock, Timeout
from stalling import NO_STALL, stalled
from support import TINY, Bench, StopAt, cli, learning_in, sets, wait_until

from kinlore import WorkError
from kinlore.base.tensors import unpack
from kinlore.cli.summary import describe_status
from kinlore.units.control import Control, Stopped
from kinlore.units.runners import a3c
from kinlore.units.runners.run import run_unit
from kinlore.units.runners.subproc_pool import retire_subprocs

A3C = {
    "learner.algorithm": "a3c",
    "stall_seconds": NO_STALL,
    "plain_ppo": True,
    "population.generations": 1,
    "learner.num_envs": 16,
    "learner.rollout_steps": 8,
}


@pytest.fixture(autouse=True)
def no_subproc_outlives_its_test():
    yield
    retire_subprocs()
    assert not subprocs()


def subprocs():
    children = psutil.Process().children()
    alive = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if "kinlore.units.runners.subproc_main" in child.cmdline()]


def learn_unit(env, settings, generation=1):
    bench = Bench(env, settings)
    return bench.lay_out(bench.run(until=learning_in(generation)))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Taxi-v4", {"population.group_size": 2, "max_episode_steps": 30}),
        ("ALE/Breakout-v5", {"env_steps": 400, "max_episode_steps": 15, "plain_ppo": True}),
    ],
)
def test_more_processes_change_no_result(env, settings):
    folder = learn_unit(env, settings | {"learner.processes": 3}, generation=2)
    alone, spread = (run_unit(folder.path, Control(), cores) for cores in (1, 3))
    assert len(subprocs()) == 2
    assert alone.episodes_cut > 0
    timings = {"seconds", "phases"}
    assert alone.model_dump(exclude=timings) == spread.model_dump(exclude=timings)


def test_subprocs_keep_to_the_core_limit_and_never_load_pytorch():
    settings = TINY | {"learner.processes": 4}
    result = cli("train", "toy_envs:Watched-v0", *sets(settings), "--workers", 2)
    assert "learner.processes is 4, but" in result.stderr
    notes = {path.name: path.read_text() for path in Path().glob("stepped-*")}
    assert sum(name.endswith("True") for name in notes) == 1  # One subprocess.
    assert len(notes) <= 4  # And two slots, after the one that took the fingerprint.
    assert set(notes.values()) == {"False"}
    assert not any(psutil.pid_exists(int(name.split("-")[1])) for name in notes)


def errors_of(fault, stall_seconds=NO_STALL):
    settings = {"learner.processes": 2, "env_kwargs.fault": fault, "stall_seconds": stall_seconds}
    command = ["train", "toy_envs:Watched-v0", *sets(TINY | settings), "--workers", 2]
    return cli(*command, "-w", f"runs-{stall_seconds}", code=1).stderr


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("raise", ["the simulator broke", "At step 3"]), ("exit", ["A helper exited with code 0"])],
)
def test_a_fault_in_a_subproc_is_explained(fault, expected):
    errors = errors_of(fault)
    assert all(text in errors for text in expected), errors


def test_a_hang_in_a_subproc_is_shown():
    assert "toy_envs.py" in stalled(lambda seconds: errors_of("hang", seconds), "in step")


@pytest.mark.parametrize("lock", [True, False])
def test_a3c_learns(lock):
    settings = {"learner.lock": lock, "env_steps": 80_000, "population.generations": 4}
    bench = Bench("CartPole-v1", A3C | settings | {"corpus.enabled": False}, cores=2)
    bench.run()
    status = bench.status
    assert status.best.mean_return > 150
    assert status.env_steps == 80_000
    assert status.a3c.processes == 2
    assert 0 < status.a3c.staleness < 5
    assert re.search(r"A3C +2 processes, [1-9][\d,]* updates/s", describe_status(status))


class Ambush(Control):
    """Signals the helper at a moment when it holds the lock, and stops the unit soon after."""

    def __init__(self, folder, number):
        super().__init__()
        self.lock, self.number = FileLock(folder.checkpoints / "shared.lock"), number
        self.updates_since = None

    def clock(self):
        """Reaches the stall limit only once the helper is frozen."""
        frozen = self.updates_since is not None and self.number == signal.SIGSTOP
        return time.monotonic() + (NO_STALL + 1) * frozen

    def safe_point(self, save):
        if self.updates_since is None:
            self.try_to_spring(*subprocs())
        else:
            self.updates_since += 1
            if self.updates_since == 20:
                self.request_stop()
        super().safe_point(save)

    def try_to_spring(self, subproc):
        for _ in range(20):
            time.sleep(0.001)
            subproc.suspend()
            wait_until(lambda: subproc.status() == psutil.STATUS_STOPPED)
            try:
                with self.lock.acquire(timeout=0):
                    subproc.resume()
            except Timeout:
                subproc.send_signal(self.number)
                self.updates_since = 0
                return


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGSTOP, "was silent")]
)
def test_a_subproc_that_dies_or_freezes_holding_the_lock_does_not_hang_the_rest(
    number, reason, capfd, monkeypatch
):
    # With many weights and few steps, the lock is held for much of the time.
    wide = {"max_episode_steps": 50, "learner.network.hidden": [512, 512], "env_steps": 1e8}
    wide |= {"learner.num_envs": 1, "learner.rollout_steps": 1}
    folder = learn_unit("CartPole-v1", A3C | wide)
    ambush = Ambush(folder, number)
    monkeypatch.setattr(a3c, "time", SimpleNamespace(monotonic=ambush.clock, sleep=time.sleep))
    with pytest.raises(Stopped):
        run_unit(folder.path, ambush, 2)
    assert ambush.updates_since == 20
    assert re.search(f"{reason}.* The others take over", capfd.readouterr().err)


def test_a3c_shares_one_optimiser_and_resumes_from_a_checkpoint():
    settings = {"env_steps": 25_600, "population.size": 2, "population.group_size": 2}
    folder = learn_unit(
        "CartPole-v1", A3C | {"plain_ppo": False, "corpus.scout_share": 0} | settings
    )
    with pytest.raises(Stopped):
        run_unit(folder.path, StopAt(5), 2)
    manifest = run_unit(folder.path, Control(), 2)
    assert manifest.env_steps == 25_600
    for name in manifest.metrics:
        arrays = unpack(folder.read_output(f"{name}.safetensors", manifest))[0]
        assert 95 <= arrays["optimiser/steps"] <= 108  # One for each rollout of any process.


def test_an_error_in_an_a3c_subproc_fails_the_unit():
    folder = learn_unit(
        "toy_envs:Watched-v0",
        A3C | {"env_kwargs.fault": "raise", "env_steps": 1e7, "corpus.enabled": False},
    )
    with pytest.raises(WorkError, match="the simulator broke"):
        run_unit(folder.path, Control(), 2)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"learner.device": "cuda:31"}, "learner.device is cuda:31, but"),
        ({"learner.device": "gpu"}, "Did you mean 'cuda'?"),
        ({"learner.device": "cuda", "learner.algorithm": "a3c"}, "a3c runs on CPU cores"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused_before_anything_is_written(settings, expected):
    assert expected in cli("train", "CartPole-v1", *sets(settings), code=2).stderr
    assert not Path("runs").exists()

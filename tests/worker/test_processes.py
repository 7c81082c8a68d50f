"""Real processes that are stopped, killed, or let down by their environment."""

import contextlib
import random
import signal
import sqlite3
import time
from pathlib import Path

import psutil
import pytest
from support import TINY, cli, cli_json, sets, start_cli, status_of, wait_for_generation, wait_until

from kinlore.api.saved import from_workspace

STUDY = [
    "train",
    "CartPole-v1",
    *sets(TINY | {"env_steps": 24_000, "population.size": 3, "population.generations": 10}),
]


def weights(path="runs"):
    return from_workspace(Path(path), None).to_bytes()


def faulty(fault, **more):
    settings = TINY | {"env_kwargs.fault": fault, "stall_seconds": 3} | more
    return ["train", "toy_envs:Faulty-v0", *sets(settings)]


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def assert_all_end(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    wait_until(lambda: not any(map(alive, processes)), seconds=10)


def attempt_states():
    with contextlib.closing(sqlite3.connect("runs/kinlore.db")) as connection:
        return {state for (state,) in connection.execute("SELECT state FROM attempts")}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    path = tmp_path_factory.mktemp("undisturbed")
    cli(*STUDY, "--workers", 1, "-w", path)
    return weights(path)


def test_two_workers_give_the_weights_of_one_and_so_does_a_backup_taken_meanwhile(undisturbed):
    process = start_cli(*STUDY, "--workers", 2)
    wait_for_generation(1)
    slots = family(process)
    process.send_signal(signal.SIGSTOP)  # Holds the study mid-way, whatever the machine's speed.
    backup = start_cli("backup", "copy")
    time.sleep(2)
    process.send_signal(signal.SIGCONT)
    backup.communicate()
    process.communicate()
    assert (process.returncode, backup.returncode, len(slots)) == (0, 0, 2)
    assert_all_end(slots)
    assert status_of("copy").state == "paused"
    cli(*STUDY, "-w", "copy")
    assert weights() == weights("copy") == undisturbed


def test_kill_9_at_any_moment_changes_nothing_and_leaves_no_process(undisturbed):
    chance = random.Random(0)
    for generation in (None, None, 1, 3, 5):
        process = start_cli(*STUDY, "--workers", 2)
        if generation:
            wait_for_generation(generation)
        time.sleep(chance.uniform(0, 0.5) if generation else chance.uniform(1, 3))
        children = family(process)
        process.kill()
        process.communicate()
        assert_all_end(children)
    assert status_of().state == "paused"
    assert "Resuming" in cli(*STUDY).stderr
    assert weights() == undisturbed
    assert "failed" not in attempt_states()


def test_ctrl_c_and_sigterm_stop_it_and_a_killed_slot_is_replaced(undisturbed):
    for generation, number in ((1, signal.SIGINT), (3, signal.SIGTERM)):
        process = start_cli(*STUDY, "--workers", 2)
        wait_for_generation(generation)
        slots = family(process)
        process.send_signal(number)
        _, errors = process.communicate(timeout=10)
        assert process.returncode == 130
        assert "To resume, run the same command:\n  kinlore train CartPole-v1 --set" in errors
        assert not any(slot.is_running() for slot in slots)
    assert attempt_states() == {"done", "interrupted"}
    process = start_cli(*STUDY, "--workers", 2)
    wait_for_generation(5)
    family(process)[0].kill()
    process.communicate()
    assert (process.returncode, weights()) == (0, undisturbed)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_slot_stuck_in_c_and_its_children_end_with_the_command(number):
    process = start_cli(*faulty("child", stall_seconds=100), "--workers", 1)
    wait_until(Path("stuck").exists)
    assert "being trained by another process" in cli(*faulty("child"), code=2).stderr
    descendants = family(process)
    process.send_signal(number)
    process.communicate(timeout=10)
    assert len(descendants) > 1
    assert_all_end(descendants)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("hang", ["no progress for 3 seconds", "toy_envs.py", "in step"]),
        ("hang in __init__", ["no progress for 3 seconds", "in __init__"]),
        ("nan reward", ["the reward is NaN"]),
        ("exit", ["exited with code 0 before its unit was done"]),
    ],
)
def test_a_faulty_environment_ends_the_study_with_the_cause(fault, expected):
    errors = cli(*faulty(fault), "--workers", 1, code=1).stderr
    assert all(text in errors for text in expected), errors


def test_a_failure_keeps_the_work_can_be_reproduced_and_resumes_once_fixed():
    command = faulty("raise", **{"env_kwargs.trigger": "broken"})
    before = cli_json(*command)
    Path("broken").touch()
    longer = faulty("raise", **{"env_kwargs.trigger": "broken", "env_steps": 6000})
    errors = cli(*longer, code=1).stderr
    assert 'raise ZeroDivisionError("the simulator broke")' in errors
    failed = cli_json("status")
    assert (failed["state"], failed["best"], failed["generation"]) == ("failed", before["best"], 3)
    explained = cli_json("explain")
    assert (explained["cause"], explained["blame"]) == ("env_error", "unit")
    assert "the simulator broke" in explained["evidence"]
    unit = errors.split("kinlore unit run ")[1].splitlines()[0]
    assert "the simulator broke" in cli("unit", "run", unit, code=1).stderr
    Path("broken").unlink()
    assert cli_json(*longer)["generation"] == 6


def test_a_slot_keeps_its_environments_warm_and_closes_them_at_the_end():
    settings = TINY | {"population.generations": 10, "max_episode_steps": 20}
    status = cli_json("train", "toy_envs:Audited", *sets(settings), "--workers", 1)
    events = Path("audit.txt").read_text().split()
    assert events.count("made") == events.count("closed") < status["units"]["done"]

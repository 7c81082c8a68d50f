"""Real processes that are stopped, killed, or let down by their environment."""

import contextlib
import signal
import sqlite3
from functools import partial
from pathlib import Path

import psutil
import pytest
from stalling import NO_STALL, stalled
from support import TINY, cli, cli_json, sets, start_cli, status_of, wait_for_generation, wait_until

from kinlore.api.agent_file import from_workspace

STUDY = [
    "train",
    "CartPole-v1",
    *sets(TINY | {"env_steps": 24_000, "population.size": 3, "population.generations": 10}),
    *sets({"stall_seconds": NO_STALL}),
]


def weights(path="runs"):
    return from_workspace(Path(path), None).to_bytes()


def faulty(fault, **more):
    settings = TINY | {"env_kwargs.fault": fault, "stall_seconds": NO_STALL} | more
    return ["train", "toy_envs:Faulty-v0", *sets(settings)]


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def assert_all_end(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    wait_until(lambda: not any(map(alive, processes)))


def attempt_states():
    with contextlib.closing(sqlite3.connect("file:runs/kinlore.db?mode=rw", uri=True)) as database:
        return [state for (state,) in database.execute("SELECT state FROM attempts")]


def has_made(attempts):
    with contextlib.suppress(sqlite3.OperationalError):  # The workspace is not made yet.
        return len(attempt_states()) >= attempts


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    path = tmp_path_factory.mktemp("undisturbed")
    cli(*STUDY, "--workers", 1, "-w", path)
    return weights(path)


def test_two_workers_give_the_weights_of_one_and_so_does_a_backup_taken_meanwhile(undisturbed):
    process = start_cli(*STUDY, "--workers", 2)
    wait_for_generation(1)
    slots = family(process)
    for slot in slots:  # Holds the study mid-way, whatever the machine's speed.
        slot.suspend()
    try:
        cli("backup", "copy")
    finally:
        for slot in slots:
            slot.resume()
    process.communicate()
    assert (process.returncode, len(slots)) == (0, 2)
    assert_all_end(slots)
    assert status_of("copy").state == "paused"
    cli(*STUDY, "-w", "copy")
    assert weights() == weights("copy") == undisturbed


def test_kill_9_at_any_moment_changes_nothing_and_leaves_no_process(undisturbed):
    for attempts in (0, 1, 12, 31):  # At 0, its database has only just appeared.
        process = start_cli(*STUDY, "--workers", 2)
        wait_until(partial(has_made, attempts) if attempts else Path("runs/kinlore.db").exists)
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
        _, errors = process.communicate(timeout=120)
        assert process.returncode == 130
        assert "To resume, run the same command:\n  kinlore train CartPole-v1 --set" in errors
        assert slots and not any(slot.is_running() for slot in slots)
    assert set(attempt_states()) - {"interrupted"} == {"done"}
    process = start_cli(*STUDY, "--workers", 2)
    wait_for_generation(5)
    family(process)[0].kill()
    process.communicate()
    assert (process.returncode, weights()) == (0, undisturbed)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_slot_stuck_in_c_and_its_children_end_with_the_command(number):
    process = start_cli(*faulty("child"), "--workers", 1)
    wait_until(Path("stuck").exists)
    assert "being trained by another process" in cli(*faulty("child"), code=2).stderr
    descendants = family(process)
    process.send_signal(number)
    process.communicate(timeout=120)
    assert len(descendants) > 1
    assert_all_end(descendants)
    assert ("interrupted" in attempt_states()) == (number == signal.SIGINT)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("nan reward", ["the reward is NaN"]),
        ("exit", ["exited with code 0 before its unit was done"]),
    ],
)
def test_a_faulty_environment_ends_the_study_with_the_cause(fault, expected):
    errors = cli(*faulty(fault), "--workers", 1, code=1).stderr
    assert all(text in errors for text in expected), errors


@pytest.mark.parametrize(("fault", "place"), [("hang", "step"), ("hang in __init__", "__init__")])
def test_a_hang_ends_the_study_and_shows_where(fault, place):
    def run(seconds):
        command = faulty(fault, stall_seconds=seconds)
        return cli(*command, "--workers", 1, "-w", f"runs-{seconds}", code=1).stderr

    assert "toy_envs.py" in stalled(run, f"in {place}")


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
    assert 0 < events.count("made") == events.count("closed") < status["units"]["done"]

"""Hosts that fail, hang, vanish or come late."""

import pytest
from fleet import NO_CORPUS, Served
from support import Bench, learning_in

from kinlore import InputError
from kinlore.coordinator.dispatch import admin, deadlines
from kinlore.coordinator.store.schema import attempts, units
from kinlore.units.protocol import INTERRUPTED, Failure

FIVE = {"population.size": 5, "env_steps": 7680}
ALONE = NO_CORPUS | {"population.size": 1}


def ending(served, lease):
    (row,) = served.rows(attempts, id=lease.attempt)
    return row.state, row.blame, row.cause


def fail(host, cause):
    host.coordinator.fail((lease := host.claim()).attempt, Failure.of(cause, "it broke"))
    return lease


def test_a_hosts_fault_sends_the_unit_elsewhere_and_later_back():
    served = Served(settings=ALONE)
    first, second = served.host("one account"), served.host("one account")
    lease = fail(first, "disk_full")
    assert first.claim() is None
    assert fail(second, "killed").unit == lease.unit
    served.wait(11)
    served.run(first)
    assert (served.status.state, served.status.warnings) == ("done", ())


@pytest.mark.parametrize(
    ("accounts", "causes"),
    [("abc", ["env_error"] * 3), ("aaaaaaab", ["killed", "network", "gpu_fault", "unknown"] * 2)],
)
def test_a_hopeless_unit_stops_and_another_takes_its_place(accounts, causes):
    served = Served(settings=ALONE)
    for account, cause in zip(accounts, causes, strict=True):
        assert not served.status.warnings
        lease = fail(served.host(account), cause)
        served.wait(1000)
    (warning,) = served.status.warnings
    assert f"kinlore explain {lease.attempt}" in warning
    served.run(served.host())
    status = served.status
    assert (status.state, status.units.stopped) == ("done", 1)
    assert status.env_steps == pytest.approx(status.budget, abs=128)


def test_a_trusted_slots_failure_fails_the_study_and_resume_goes_on():
    served = Served(settings=ALONE)
    served.host().work()
    served.server.work(until=lambda lease: lease.conf.task.kind == "evaluate")
    fail(served.server, "env_error")
    assert (served.status.state, served.status.error) == ("failed", "it broke")
    served.write(admin.resume)
    served.run(served.host())
    assert served.status.state == "done"


def test_interruptions_are_never_held_against_a_unit_or_a_host():
    served = Served(settings=ALONE)
    host = served.host()
    for _ in range(20):
        host.coordinator.fail(host.claim().attempt, INTERRUPTED)
    assert (host.status.failed, served.status.warnings, bool(host.claim())) == (0, (), True)


def test_a_host_that_keeps_failing_rests_until_it_is_restarted():
    host = Served(settings=NO_CORPUS | FIVE).host()
    for _ in range(3):
        fail(host, "broken_install")
    assert "so it rests" in host.ask().reason
    host.coordinator.register(host.profile)
    assert host.claim()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (None, ("interrupted", "none", "interrupted")),
        (lambda minute: 7, ("failed", "host", "stalled")),
        (lambda minute: minute, ("running", None, None)),
    ],
    ids=["silence", "heartbeats", "progress"],
)
def test_only_progress_keeps_a_lease(steps, expected):
    served = Served(settings=ALONE)
    host = served.host()
    lease = host.claim()
    for minute in range(1, 10):
        if steps:
            host.coordinator.progress(lease.attempt, steps(minute))
        served.wait(60)
    assert ending(served, lease) == expected
    assert served.host().claim().unit == lease.unit  # In the last case, as a copy.


def test_a_crawl_does_not_keep_a_lease_for_ever():
    served = Served(settings=ALONE)
    host = served.host()
    lease = host.claim()
    for step in range(1, 160):
        host.coordinator.progress(lease.attempt, step)
        served.wait(250)
    assert ending(served, lease)[0] != "running"


def test_the_servers_absence_ends_no_lease():
    served = Served(settings=ALONE)
    lease = served.host().claim()
    served.now += 10**6
    deadlines.reopen(served.workspace)
    served.wait(1)
    assert ending(served, lease)[0] == "running"
    assert served.status.seconds < 10


def test_a_result_after_days_earns_what_a_prompt_one_does_and_only_once():
    served = Served(settings=NO_CORPUS)
    prompt, slow = served.host(), served.host()
    lease = slow.claim()
    result = slow.compute(lease)
    prompt.finish(prompt.claim())
    served.wait(3 * 24 * 3600)
    assert [slow.hand_in(lease, *result) for _ in range(3)] == [None] * 3
    assert slow.status.credit == prompt.status.credit > 0
    assert (slow.status.done, served.status.env_steps) == (1, 2 * lease.conf.steps)


def test_a_straggler_holds_nobody_up_and_its_late_result_still_counts():
    served = Served("CartPole-v1", FIVE)
    host = served.host("owner")
    _, stuck = served.run(straggler := served.host("owner"), until=learning_in(1))
    manifest, files = straggler.compute(stuck)
    served.run(host, until=lambda lease: served.status.generation == 1)
    served.wait(31)
    served.run(host, until=lambda lease: served.status.generation == 2)
    before = served.status
    assert straggler.hand_in(stuck, manifest, files) is None
    assert straggler.status.credit > 0
    served.run(host)
    assert served.status.env_steps == pytest.approx(before.budget, abs=4)
    assert served.rows(units, kind="verify", claimed_by=stuck.attempt, state="done")


def test_an_overdue_unit_is_copied_and_the_loser_is_told_to_stop():
    served = Served(settings=ALONE)
    slow, idle = served.host(), served.host()
    lease = slow.claim()
    assert idle.claim() is None
    served.wait(31)
    idle.finish(copy := idle.claim())
    assert (copy.unit, slow.coordinator.progress(lease.attempt, 5)) == (lease.unit, False)
    assert ending(served, lease)[0] == "interrupted"
    assert served.status.env_steps == lease.conf.steps


def test_pause_stops_the_work_and_loses_no_result_and_cancel_is_final():
    served = Served(settings=NO_CORPUS)
    host = served.host(slots=2)
    finished, running = host.claim(0), host.claim(1)
    result = host.compute(finished)
    served.write(admin.pause)
    assert not host.coordinator.progress(running.attempt, 1)
    assert (host.claim(1), host.hand_in(finished, *result)) == (None, None)
    assert (served.status.state, served.status.env_steps) == ("paused", finished.conf.steps)
    served.write(admin.resume)
    assert host.claim().unit == running.unit
    served.write(admin.cancel)
    assert (served.status.state, host.claim()) == ("cancelled", None)
    with pytest.raises(InputError, match="is cancelled, so it cannot be resumed"):
        served.write(admin.resume)


def test_train_takes_a_served_study_over():
    served = Served(settings=NO_CORPUS)
    host = served.host()
    lease = host.claim()
    bench = Bench(settings=NO_CORPUS)
    assert (host.coordinator.progress(lease.attempt, 1), host.claim()) == (False, None)
    bench.run()
    assert (bench.status.state, bench.status.served) == ("done", False)

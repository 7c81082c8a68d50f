"""Who gets which unit."""

from collections import Counter

import numpy as np
import pytest
from fleet import NO_CORPUS, PACKAGES, Served
from support import CORRIDOR, submission_for

from kinlore import InputError
from kinlore.base.sizes import GB, MB
from kinlore.base.tensors import section, unpack
from kinlore.coordinator.store import agent_store
from kinlore.units.protocol import Evidence, Failure, Gpu

WIDE = NO_CORPUS | {"population.size": 12, "env_steps": 4608}
CARD = {"index": 0, "name": "card", "memory": 8 * GB, "capability": 8.6}
ON_GPU = {"learner.device": "cuda", "learner.precision": "bfloat16", "learner.num_envs": 65_536}


def past_its_trial(settings=WIDE):
    served = Served(settings=settings)
    host = served.host("first")
    for _ in range(2):
        host.finish(host.claim())
    return served


@pytest.mark.parametrize(
    ("settings", "profile", "reason"),
    [
        ({}, {"memory": 200 * MB}, "of memory, and the host has 200 MB"),
        ({}, {"disk": MB}, "of disk, and the host has 1.0 MB"),
        ({}, {"allowed_modules": []}, "--allow-env 'toy_envs'"),
        ({"learner.network.memory": 8}, {"packages": {"gymnasium": "1"}}, "the package torch"),
        (ON_GPU, {}, "need a GPU"),
        (ON_GPU, {"gpus": [Gpu(**CARD | {"memory": 2 * GB})], "slots": 2}, "a slot has 1.0 GB"),
        (ON_GPU, {"gpus": [Gpu(**CARD | {"capability": 6.1})]}, "on one of 6.1"),
    ],
)
def test_a_host_that_does_not_fit_gets_the_reason_and_so_does_status(settings, profile, reason):
    served = Served(settings=NO_CORPUS | settings)
    assert served.status.fleet.why_none_fits == ("no volunteer host is online",)
    assert reason in served.host(**profile).ask().reason
    assert reason in served.status.fleet.why_none_fits[0]
    assert served.host(gpus=[Gpu(**CARD)]).claim().conf.needs == served.status.fleet.needs
    fleet = served.status.fleet
    assert (fleet.hosts_online, fleet.hosts_that_fit, fleet.why_none_fits) == (2, 1, ())


def test_a_host_without_pytorch_or_much_memory_still_scouts():
    served = Served("toy_envs:Lock-v0", {})
    packages = {name: version for name, version in PACKAGES.items() if name != "torch"}
    assert served.host(memory=150 * MB, packages=packages).claim().conf.task.kind == "scout"


def test_units_share_their_hosts_memory_and_one_account_cannot_inflate_what_they_need():
    served = Served(settings=WIDE)
    host = served.host(slots=3, memory=GB)
    for account, peak in (("liar", 2**50), ("a", 400 * MB), ("b", 410 * MB)):
        assert served.status.fleet.needs.memory < 512 * MB
        witness = served.host(account)
        failure = Failure.of("out_of_memory", "")
        witness.coordinator.fail(witness.claim().attempt, failure, Evidence(peak_resident=peak))
    assert 410 * MB < host.claim(0).conf.needs.memory == host.claim(1).conf.needs.memory < 512 * MB
    assert "its other units have" in host.ask(2).reason


def test_a_host_never_holds_more_leases_than_slots_and_keeps_them_over_a_restart():
    served = past_its_trial()
    host = served.host(slots=2)
    leases = {host.claim(slot).attempt for slot in (0, 1) * 10}
    with pytest.raises(InputError, match="no slot 2"):
        host.ask(2)
    host.coordinator.register(host.profile)
    assert {host.claim(slot).attempt for slot in (0, 1)} == leases
    assert host.status.running == len(leases) == 2


def test_a_new_study_goes_to_three_hosts_until_two_results_are_in():
    served = Served(settings=WIDE)
    hosts = [served.host() for _ in range(8)]
    leases = [host.claim() for host in hosts]
    assert list(map(bool, leases)) == [True] * 3 + [False] * 5
    for host, lease in zip(hosts[:2], leases, strict=False):
        host.finish(lease)
    assert all(host.claim() for host in hosts)


def test_studies_share_the_hosts_by_time_not_by_units():
    served = Served(settings=WIDE | {"population.size": 60, "env_steps": 23_040})
    long_units = WIDE | {"population.size": 20, "env_steps": 30_720}
    served.submit(submission_for(CORRIDOR, long_units, name="long"))
    host, steps = served.host(), Counter()
    for _ in range(50):
        lease = host.claim()
        steps[lease.conf.study] += lease.conf.steps
        host.finish(lease, seconds=lease.conf.steps / 100)
    assert steps["long"] == pytest.approx(steps["study"], rel=0.25)


def test_no_account_gets_over_half_while_another_wants_work():
    served = Served(settings=WIDE)
    greedy, modest = served.host(slots=12), served.host()
    for _ in range(2):
        modest.finish(modest.claim())
    assert sum(bool(greedy.claim(slot)) for slot in range(12)) == 6
    served.wait(6)  # The other has gone.
    assert sum(bool(greedy.claim(slot)) for slot in range(12)) == 12


def test_slices_fit_each_hosts_speed_and_earn_by_their_steps():
    settings = NO_CORPUS | {"population.size": 1, "population.generations": 1}
    settings |= {"env_steps": 128 * 37, "slice_seconds": 10}
    served = Served(settings=settings)
    slow, fast = served.host("owner"), served.host("owner")
    ranges = []
    for host, speed in [(slow, 64), (fast, 128), (slow, 64), (fast, 128), (fast, 128)]:
        if lease := host.claim():
            ranges.append((lease.conf.start_env_steps // 128, lease.conf.target_env_steps // 128))
            host.finish(lease, seconds=lease.conf.steps / speed)
    assert ranges == [(0, 16), (16, 17), (17, 22), (22, 32), (32, 37)]
    assert slow.status.steps_per_second == {"study": {"learn": pytest.approx(64)}}
    assert fast.status.credit / slow.status.credit == pytest.approx(16 / 21, rel=0.01)
    served.run()
    assert (served.status.env_steps, served.status.best.steps_lived) == (128 * 37,) * 2


def test_a_cut_between_two_hosts_changes_no_weight():
    weights = []
    for path, rollouts in (("whole", 10**5), ("cut", 2)):
        settings = NO_CORPUS | {"population.size": 1, "population.generations": 2}
        settings |= {"env_steps": 128 * 12, "slice_seconds": rollouts}
        served = Served("CartPole-v1", settings, path)
        host, slices = served.host(), 0
        while served.status.state == "running":
            lease = host.claim()
            host.finish(lease, seconds=lease.conf.steps / 128)
            served.server.work()
            slices += 1
        checkpoint = served.write(lambda s: s.blobs.get(agent_store.find(s, "g2-a0").checkpoint))
        weights.append((slices, section("network", unpack(checkpoint)[0])))
    assert [slices for slices, _ in weights] == [2, 4]
    np.testing.assert_equal(weights[0][1], weights[1][1])


@pytest.mark.parametrize("size", [1, 2])
def test_a_population_grows_at_once_and_cannot_shrink(size):
    served = Served(settings=NO_CORPUS | {"population.size": size})
    assert served.status.fleet.can_keep_busy == size
    served.submit(submission_for(CORRIDOR, NO_CORPUS | {"population.size": 5}))
    served.run(served.host())
    sizes = [len(served.write(lambda s, n=n: agent_store.of_generation(s, n))) for n in (1, 2)]
    assert (sizes, served.status.fleet.can_keep_busy) == ([6, 6], 5)
    with pytest.raises(InputError, match=r"population\.size: 5 in the study, 3 now"):
        served.submit(submission_for(CORRIDOR, NO_CORPUS | {"population.size": 3}))

"""Spot checks: work that was not done loses its credit, and honest work never does."""

from pathlib import Path

import numpy as np
import pytest
from fleet import NO_CORPUS, Served, altered

from kinlore.base.seeds import stream
from kinlore.base.tensors import unpack
from kinlore.coordinator.store.schema import accounts, attempts, units
from kinlore.corpus.discovery import Discovery, pack_discoveries
from kinlore.units.kinds.base import DISCOVERIES_FILE, checkpoint_file
from kinlore.units.kinds.scout import ScoutResult
from kinlore.units.runners import scout_loop

LEARNS = NO_CORPUS | {"env_steps": 40_000, "population.generations": 40}
SCOUTS = {"corpus.scout_share": 1, "env_steps": 80_000, "population.generations": 10}
LOCK, MINIGRID = "toy_envs:Lock-v0", "MiniGrid-DoorKey-5x5-v0"
RNG = np.random.default_rng(0)


def send(served, host, forge=lambda host, lease: host.compute(lease)):
    """Hand in one result, which passes the validator, and let the server look into it."""
    lease = host.claim()
    served.now += 1
    assert host.hand_in(lease, *forge(host, lease)) is None
    served.server.work()
    return served.rows(attempts, id=lease.attempt)[0]


def audits(served):
    return [unit.task["question"]["of"] for unit in served.rows(units, kind="audit")]


def strikes(served):
    return [account.strikes for account in served.rows(accounts)]


def with_weights(noise, scale=1):
    """Everything else in the result is real."""

    def forge(host, lease):
        (manifest, files), (spec,) = host.compute(lease), lease.conf.task.agents
        inputs = (
            host.coordinator.get_blob(lease.attempt, b) for b in (spec.parent, spec.weights) if b
        )
        start = {name: array for data in inputs for name, array in unpack(data)[0].items()}
        name = checkpoint_file(spec.name)
        trained = unpack(files[name])[1]["trained"]
        weights = {n: scale * start[n] + 1e-4 * noise(start[n].shape).astype("f4") for n in trained}
        return manifest, files | {name: altered(files[name], lambda _: weights)}

    return forge


NOISES = {
    "independent": lambda shape: RNG.normal(size=shape),
    "constant": np.ones,
    "one weight": lambda shape: np.arange(np.prod(shape)).reshape(shape) == 0,
}


@pytest.mark.parametrize("noise", NOISES)
def test_weights_that_are_noise_earn_nothing_and_a_quarantine(noise):
    served = Served("CartPole-v1", LEARNS)
    host = served.host()
    for _ in range(3):
        attempt = send(served, host, with_weights(NOISES[noise]))
        assert (attempt.cause, attempt.credit) == ("false_result", 0)
    assert (host.status.state, host.status.credit) == ("quarantined", 0)
    assert "did not change as learning changes them" in host.ask().reason


@pytest.mark.parametrize("noise", ["independent", "one weight"])
def test_weights_that_only_decayed_earn_nothing(noise):
    served = Served("CartPole-v1", LEARNS | {"learner.weight_decay": 10})
    attempt = send(served, served.host(), with_weights(NOISES[noise], scale=0.98))
    assert (attempt.cause, attempt.credit) == ("false_result", 0)


def on_another_processor(host, lease):
    """Rounding soon makes it another run altogether, as another seed does at once."""
    task = lease.conf.task
    if task.kind == "learn":
        other = {"agents": tuple(spec.model_copy(update={"seed": 1}) for spec in task.agents)}
        conf = lease.conf.model_copy(update={"task": task.model_copy(update=other)})
        return host.compute(lease.model_copy(update={"conf": conf}))
    with pytest.MonkeyPatch.context() as patch:  # Its seeds have a stream of their own.
        patch.setattr(scout_loop, "stream", lambda seed, *use: stream(seed, *use or ["other"]))
        return host.compute(lease)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", LEARNS | {"learner.lr": 0.03, "learner.epochs": 8}),
        ("CartPole-v1", LEARNS | {"learner.network.hidden": [3]}),
        ("CartPole-v1", LEARNS | {"learner.algorithm": "a3c"}),
        ("CartPole-v1", LEARNS | {"learner.weight_decay": 10}),
        ("Pendulum-v1", LEARNS),
        ("toy_envs:Unseeded-v0", LEARNS),
        ("toy_envs:Corridor-v0", SCOUTS | {"env_steps": 30_000}),
    ],
)
def test_honest_work_passes_though_it_went_otherwise_than_on_the_server(env, settings):
    served = Served(env, settings)
    host = served.host()
    assert all(send(served, host, on_another_processor).credit for _ in range(2))
    assert (len(audits(served)), strikes(served), served.status.warnings) == (2, [0], ())


def nothing(host, lease):
    return ScoutResult(env_steps=lease.conf.steps), {}


def nothing_to_show(host, lease):
    return host.compute(lease)[0].model_copy(update={"left_off": None}), {}


def a_tenth(host, lease):
    conf = lease.conf.model_copy(update={"target_env_steps": lease.conf.steps // 10})
    manifest, files = host.compute(lease.model_copy(update={"conf": conf}))
    return manifest.model_copy(update={"env_steps": lease.conf.steps}), files


@pytest.mark.parametrize(
    ("env", "forge", "reason"),
    [
        (LOCK, nothing, "never ran"),
        ("toy_envs:Corridor-v0", nothing, "never ran"),
        (LOCK, nothing_to_show, "reports 0 finds"),
        (LOCK, a_tenth, "stopped early"),
    ],
)
def test_scouting_that_was_not_done_earns_nothing_and_a_strike(env, forge, reason):
    served = Served(env, SCOUTS)
    assert send(served, served.host()).credit
    attempt = send(served, served.host(), forge)
    assert (reason in attempt.message, attempt.credit, strikes(served)) == (True, 0, [0, 1])


def test_a_false_minigrid_discovery_earns_a_strike():
    def forge(host, lease):
        manifest, files = host.compute(lease)
        claim = Discovery(lease.conf.seeds[0], np.array([[1]]), 1.0)
        return manifest, files | {DISCOVERIES_FILE: pack_discoveries([claim])}

    served = Served(MINIGRID, SCOUTS)
    served.write(lambda study: study.update(audits_after=np.inf))  # Its replay alone tells.
    attempt = send(served, served.host(), forge)
    assert ("A discovery was false" in attempt.message, strikes(served)) == (True, [1])


@pytest.mark.parametrize("name", ["Lock-v0", "Corridor-v0"])
@pytest.mark.parametrize("fault", ["chance", "rules"])
def test_an_environment_that_stops_replaying_is_the_studys_fault(name, fault):
    settings = {"env_steps": 400_000, "population.generations": 40, "env_kwargs.name": name}
    served = Served("fickle_envs:make", settings | {"share_arguments": ["name"]})
    host = served.host(allowed_modules=["fickle_envs"])
    while not served.status.corpus.discoveries:
        send(served, host)

    def then_the_fault(host, lease):
        manifest, files = host.compute(lease)
        if any(name.endswith(DISCOVERIES_FILE) for name in files):
            Path("fault").write_text(fault)
        return manifest, files

    for _ in range(10):
        assert send(served, host, then_the_fault).credit
        if served.status.warnings:
            break
    assert "The fault is the study's" in served.status.warnings[0]
    assert (strikes(served), served.write(lambda study: study.has_corpus)) == ([0], False)


def test_a_proven_account_is_seldom_checked_and_loses_the_unchecked_credit_if_it_cheats():
    settings = LEARNS | {"env_steps": 100_000, "population.generations": 400}
    served = Served("CartPole-v1", settings, secret="another")
    host = served.host()
    while len(audits(served)) < 3:
        send(served, host)
    earned, sent = host.status.credit, 0
    while host.status.state != "quarantined":
        send(served, host, with_weights(NOISES["independent"]))
        sent += 1
    assert sent > len(audits(served)) - 3 == 3
    assert host.status.credit == pytest.approx(earned, abs=0.01)


def test_audits_take_a_tenth_of_a_slots_time_however_many_accounts_are_new():
    served, began = Served("CartPole-v1", LEARNS | {"population.generations": 100}), 1000
    for _ in range(30):
        (host := served.host()).finish(host.claim(), seconds=4)
        while lease := served.server.work(until=lambda lease: lease.conf.task.kind == "audit"):
            served.server.finish(lease, seconds=2)
    share = 2 * len(audits(served)) / (served.now - began)
    assert 0.1 <= share < 0.14

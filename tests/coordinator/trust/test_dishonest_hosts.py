"""Hosts that send what their units cannot have made."""

import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
from fleet import NO_CORPUS, PACKAGES, Served, altered
from hypothesis import given, settings
from hypothesis import strategies as st
from support import learning_in

from kinlore import WorkError
from kinlore.base.sizes import MB
from kinlore.base.tensors import pack, section, unpack
from kinlore.config.keys import flatten
from kinlore.coordinator.dispatch import admin
from kinlore.coordinator.store import agent_store, corpus_store
from kinlore.coordinator.store.schema import attempts, units
from kinlore.coordinator.trust.validator import validate
from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.units.kinds.base import DISCOVERIES_FILE, FRONTIER_FILE
from kinlore.units.protocol import Failure

WEIGHTS, BIAS = "g1-a0.safetensors", "network/policy.bias"
LOCK = ("toy_envs:Lock-v0", {"env_steps": 400_000, "population.size": 4, "corpus.solved_seeds": 2})


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("unpickled").resolve(),)


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


def learning(settings=NO_CORPUS, env="toy_envs:Corridor-v0"):
    served = Served(env, settings)
    host, lease = served.run(served.host(), until=learning_in(1))
    return served, host, lease, *host.compute(lease)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda a: {BIAS: a[BIAS] * np.nan}, "NaN"),
        (lambda a: {BIAS: np.zeros(9, np.float32)}, "parent's shapes"),
        (lambda a: {BIAS: a[BIAS].astype(np.float64)}, "parent's shapes"),
        (lambda a: {"network/more": a[BIAS]}, "parent's shapes"),
        (lambda a: {BIAS: a[BIAS] + 3}, "moved further"),
        (lambda a: {"optimiser/square": a["optimiser/square"] + 1e6}, "square is out of range"),
        (lambda a: {"optimiser/square": -a["optimiser/square"]}, "square is out of range"),
        (lambda a: {"optimiser/steps": a["optimiser/steps"] + 10**9}, "optimiser took"),
        (lambda a: {n: -a[n] for n in a if n.endswith("variance")}, "variance is out of range"),
        (lambda a: {"episodes/seeds": a["episodes/seeds"] * 0 + 2**29}, "did not assign"),
        (lambda a: {"episodes/actions": as_bytes(zlib.compress(bytes(200 * MB)))}, "its space"),
    ],
)
def test_false_weights_are_refused_and_stored_nowhere(change, reason):
    served, host, lease, manifest, files = learning()
    blobs = set(served.workspace.blobs(served.id).path.iterdir())
    refusal = host.hand_in(lease, manifest, {WEIGHTS: altered(files[WEIGHTS], change)})
    assert (refusal.cause, reason in refusal.message) == ("false_result", True), refusal
    assert set(served.workspace.blobs(served.id).path.iterdir()) == blobs
    assert (served.status.env_steps, host.status.credit) == (0, 0)
    assert served.host().claim().unit == lease.unit


def test_a_pickle_and_a_parents_own_weights_are_refused():
    _, host, lease, manifest, files = learning()
    assert (
        "not a safetensors"
        in host.hand_in(lease, manifest, {WEIGHTS: pickle.dumps(Payload())}).message
    )
    assert not Path("unpickled").exists()
    _, host, lease, manifest, files = learning()
    parent = unpack(host.coordinator.get_blob(lease.attempt, lease.conf.task.agents[0].parent))[0]
    name = next(iter(files))
    idle = altered(files[name], lambda _: {n: parent[n] for n in parent if n.startswith("network")})
    assert "are their parent's" in host.hand_in(lease, manifest, {name: idle}).message


def test_an_oversized_file_ends_the_attempt():
    served, host, lease, *_ = learning()
    with pytest.raises(WorkError, match="more than the"):
        for number in range(100):
            host.coordinator.put_blob(lease.attempt, bytes([number]) * MB)
    assert served.rows(attempts, id=lease.attempt)[0].cause == "false_result"
    assert not list(Path("runs/uploads").iterdir())


def test_another_hosts_attempt_cannot_be_read_ended_or_answered():
    served, owner, lease, manifest, files = learning()
    for thief in (served.host(), served.host("host-0")):
        assert thief.hand_in(lease, manifest, files).message == "This host has no such attempt."
        assert not thief.coordinator.progress(lease.attempt, 5)
        thief.coordinator.fail(lease.attempt, Failure.of("env_error", ""))
        with pytest.raises(WorkError):
            thief.coordinator.get_blob(lease.attempt, lease.conf.task.agents[0].parent)
        assert thief.status.credit == 0
    with pytest.raises(WorkError):  # Nor can its owner read what is not its input.
        owner.coordinator.get_blob(lease.attempt, manifest.files[WEIGHTS])
    assert owner.hand_in(lease, manifest, files) is None


def test_a_host_learns_no_folder_and_no_seed_that_ranks():
    seeds = []
    for path in ("one", "two"):
        served = Served(path=path, secret=None)
        host = served.host()
        assert host.claim().conf.source.folders == ()
        assert host.work() is None
        lease = served.server.work(until=lambda lease: lease.conf.task.kind == "evaluate")
        seeds.append(lease.conf.task.first_seed)
    assert seeds[0] != seeds[1]


def test_claimed_times_metrics_and_snapshots_go_no_further():
    served, host, lease, manifest, files = learning(env="MiniGrid-Empty-5x5-v0")
    assert unpack(files[WEIGHTS])[0]["episodes/snapshot_sizes"].all()
    lies = {"seconds": 1e9, "phases": {"learning": 1e9, "<b>": 1}, "device_remark": "\x1b[2J"}
    lies["metrics"] = {"g1-a0": {"length": 0.0, "return": np.inf, "ppo/entropy": 1, "x": 1}}
    served.now += 2
    assert host.hand_in(lease, manifest.model_copy(update=lies), files) is None
    stored = served.rows(units, id=lease.unit)[0].manifest
    assert stored["phases"] == {"learning": pytest.approx(2)}
    assert stored["metrics"] == {"g1-a0": {"length": 1, "ppo/entropy": 1}}
    episodes = section(
        "episodes", unpack(served.workspace.blobs(1).get(stored["files"][WEIGHTS]))[0]
    )
    assert not episodes["snapshot_sizes"].any()
    served.run(host)
    assert (served.status.state, served.status.warnings) == ("done", ())


def lie(host, lease, total=1.0, seed=None, actions=((1,),)):
    claim = Discovery(lease.conf.seeds[0] if seed is None else seed, np.array(actions), total)
    manifest, _ = host.compute(lease)
    changes = {"solved": 1, "left_off": None, "env_steps": lease.conf.steps}
    files = {DISCOVERIES_FILE: pack_discoveries([claim])}
    return host.hand_in(lease, manifest.model_copy(update=changes), files)


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ({"seed": 2**29}, "did not assign the seed"),
        ({"actions": [[3]]}, "outside its space"),
        ({"actions": [[0.5]]}, "outside its space"),
        ({"actions": [[0]] * 31}, "1 to 30 actions"),
        ({"total": np.nan}, "malformed"),
    ],
)
def test_an_impossible_discovery_is_refused_unplayed(claim, reason):
    host = Served(*LOCK).host()
    assert reason in lie(host, host.claim(), **claim).message


@pytest.mark.parametrize("exact", [True, False])
def test_false_discoveries_stay_out_and_lead_to_a_quarantine_with_a_way_back(exact):
    served = Served(*LOCK)
    if not exact:
        served.write(lambda study: study.update(facts=study.row.facts | {"version": "numpy 1"}))
    liar, honest = served.host("liar", packages=PACKAGES), served.host()
    for _ in range(3):
        assert lie(liar, liar.claim(), total=99.0) is None
    assert liar.status.credit > 0
    honest.finish(honest.claim())
    served.server.work()
    assert max(d.total for d in served.write(lambda s: list(corpus_store.everything(s)))) == 1
    if not exact:  # Another version of the package may honestly give another return.
        assert (liar.status.state, "not held against" in served.status.warnings[0]) == (
            "online",
            True,
        )
        return
    assert (liar.status.state, liar.status.credit, served.status.warnings) == ("quarantined", 0, ())
    other = served.host("liar")
    assert "it claims a return of 99, but replay gives 0" in other.ask().reason
    served.wait(24 * 3600 + 1)
    assert other.status.state != "quarantined" and other.ask()


def test_a_barred_accounts_unverified_results_are_dropped_until_it_is_released():
    served = Served(settings=NO_CORPUS | {"population.size": 5})
    host, honest = served.host("flaky"), served.host()
    host.finish(good := host.claim())
    for sender in (host, host, served.host("flaky")):
        assert host.status.state == "online"  # One or two are no proof.
        sender.hand_in(lease := sender.claim(), sender.compute(lease)[0], {})
        served.now += 11
    assert (host.status.state, host.claim()) == ("quarantined", None)
    honest.work()
    ranked = served.write(lambda study: agent_store.of_generation(study, 1))
    assert good.unit not in [each["unit"] for agent in ranked for each in agent.slices]
    assert (len(ranked), host.status.credit) == (4, 0)
    assert served.status.env_steps == 4 * good.conf.steps
    served.write(lambda s: admin.set_ban(s.workspace, s.connection, "flaky", False, None))
    served.server.work()
    assert host.claim()


def test_noise_from_half_of_the_hosts_does_not_take_the_population_over(monkeypatch):
    monkeypatch.setattr("kinlore.coordinator.trust.audits._CHANCES", (0,))  # None is caught.
    settings = {"env_steps": 60_000, "population.size": 4, "population.generations": 6}
    settings |= {"learner.epochs": 4, "learner.minibatch_size": 64, "population.eval_episodes": 8}
    served = Served("CartPole-v1", NO_CORPUS | settings)
    honest, vandal, rng = served.host(), served.host(), np.random.default_rng(0)
    while found := served.run(honest, vandal, until=lambda lease: True):
        host, lease = found
        if host is honest and (other := vandal.claim()):
            manifest, files = vandal.compute(other)
            ((name, data),) = files.items()
            trained = unpack(data)[1]["trained"]

            def noise(arrays, names=trained):  # As large as passes for learning.
                return {
                    n: arrays[n] + rng.uniform(-0.3, 0.3, arrays[n].shape).astype("f4")
                    for n in names
                }

            vandal.hand_in(other, manifest, {name: altered(data, noise)})
        if host is honest:
            honest.finish(lease)
        else:
            vandal.coordinator.fail(lease.attempt, Failure.of("interrupted", ""))
            honest.work()
    assert vandal.status.done >= 6
    assert served.status.best.mean_return > 150


@pytest.fixture(scope="module")
def honest_results(tmp_path_factory):
    results = []
    for env, given_settings in (("toy_envs:Stairs-v0", {"env_steps": 20_000}), ("CartPole-v1", {})):
        served = Served(env, given_settings, tmp_path_factory.mktemp("served"))
        host = served.host()
        lease = host.claim()
        results.append((served.workspace.blobs(served.id), lease.conf, *host.compute(lease)))
    assert FRONTIER_FILE in results[0][3] and len(results[1][3]) == 2
    return results


VALUES = st.sampled_from([None, -1, 2**70, 1.5, "x", [], [None], [[1]], {}, True])
DAMAGES = st.sampled_from(
    [
        lambda a: a.ravel()[:0], lambda a: a.ravel()[1:], lambda a: a[None], lambda a: a.sum(),
        lambda a: a.astype(np.float32), lambda a: a.astype(np.int64) - 2**62, lambda a: a * 0,
        lambda a: a.astype(bool), lambda a: np.concatenate([a.ravel()] * 2), None,
    ]
)  # fmt: skip


@settings(max_examples=400)
@given(data=st.data())
def test_any_damage_to_a_file_is_refused_in_order_or_harmless(honest_results, data):
    blobs, conf, manifest, files = data.draw(st.sampled_from(honest_results))
    name = data.draw(st.sampled_from(sorted(files)))
    arrays, header = unpack(files[name])
    key = data.draw(st.sampled_from(sorted(n for n in [*arrays, *header] if "weight" not in n)))
    if key in header:
        header[key] = data.draw(VALUES)
    elif damage := data.draw(DAMAGES):
        arrays[key] = damage(arrays[key])
    else:
        del arrays[key]
    try:
        cleaned, kept = validate(conf, manifest, files | {name: pack(arrays, header)}, blobs, 1.0)
    except WorkError as refusal:
        assert refusal.cause == "false_result"
        return
    for claims in (kept[file] for file in kept if file.endswith(DISCOVERIES_FILE)):
        assert all(d.actions.dtype == np.int64 and len(d) for d in unpack_discoveries(claims))
    assert validate(conf, cleaned, kept, blobs, 1.0)[1] == kept


@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("Pendulum-v1", {"learner.lr": 0.03, "learner.epochs": 4, "learner.minibatch_size": 32}),
        ("MiniGrid-DoorKey-5x5-v0", {"population.group_size": 2, "learner.network.memory": 4}),
        ("toy_envs:Stairs-v0", {"learner.novelty.enabled": True, "env_steps": 12_000}),
        ("toy_envs:Masked-v0", {"learner.algorithm": "a3c", "population.merge": False}),
        ("toy_envs:AnySpaces-v0", {"env_kwargs": {"observation": "nested", "action": "box"}}),
        ("toy_envs:Unseeded-v0", {"corpus.share": False}),
        ("ALE/Pong-v5", {"env_steps": 400, "max_episode_steps": 30, "population.generations": 2}),
        ("toy_envs:Stairs-v0", {"corpus.scout_share": 1, "env_steps": 6000}),
    ],
)
def test_no_honest_result_is_refused(env, changes):
    shared = list(changes.get("env_kwargs", ()))
    served = Served(env, {"slice_seconds": 1, "share_arguments": shared} | flatten(changes))
    served.run(host := served.host(), served.host())
    assert (served.status.state, host.status.failed) == ("done", 0)
    assert {row.state for row in served.rows(attempts)} == {"done"}
    assert served.status.env_steps == pytest.approx(served.status.budget, abs=8)

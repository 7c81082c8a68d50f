import random

import numpy as np
import pytest
from sqlalchemy import select
from support import Bench, learning_in

from kinlore.base.files import content_hash
from kinlore.base.tensors import pack, unpack
from kinlore.coordinator.dispatch import admin
from kinlore.coordinator.store import agent_store, corpus_store
from kinlore.coordinator.store.maintenance import drop_unused_blobs
from kinlore.coordinator.store.schema import attempts
from kinlore.coordinator.store.study import Study
from kinlore.units.protocol import INTERRUPTED, Failure

KILLED = Failure(blame="host", cause="killed", message="killed")


def attempt_states(bench):
    return bench.read(
        lambda study: list(
            study.connection.scalars(select(attempts.c.state).order_by(attempts.c.id))
        )
    )


def outcome(bench):
    corpus = bench.read(
        lambda study: [(d.seed, d.actions.tobytes()) for d in corpus_store.everything(study)]
    )
    status = bench.status
    return (
        bench.read(agent_store.best).checkpoint,
        corpus,
        status.env_steps,
        status.population,
        status.units,
    )


def test_a_claim_whose_reply_was_lost_gives_the_same_lease():
    bench = Bench()
    assert bench.claim(0) == bench.claim(0) != bench.claim(1)


def test_a_restarted_worker_gets_its_work_back_at_once_and_without_blame():
    before = Bench().claim()
    bench = Bench()
    assert bench.claim().unit == before.unit
    assert attempt_states(bench) == ["interrupted", "running"]
    assert not bench.coordinator.progress(before.attempt, 5)


def test_interruptions_are_free_but_a_third_host_fault_fails_the_study():
    bench = Bench()
    for failure in [INTERRUPTED] * 5 + [KILLED] * 2:
        bench.coordinator.fail(bench.claim().attempt, failure)
    assert bench.status.error is None
    bench.coordinator.fail(bench.claim().attempt, KILLED)
    assert (bench.status.state, bench.status.error, bench.claim()) == ("failed", "killed", None)
    assert attempt_states(bench) == ["interrupted"] * 5 + ["failed"] * 3


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_claims_repeats_and_restarts_changes_the_result(seed):
    settings = {
        "env_steps": 6000,
        "population.size": 3,
        "corpus.solved_seeds": 2,
        "env_kwargs.length": 7,
    }
    calm, bench = Bench(settings=settings, path="calm"), Bench(settings=settings)
    calm.run()
    chance, held = random.Random(seed), {}
    while bench.status.state != "done":
        slot, roll = chance.randrange(4), chance.random()
        if roll < 0.03:
            bench, held = Bench(settings=settings), {}
        elif slot not in held:
            held |= {slot: lease} if (lease := bench.claim(slot)) else {}
        elif roll < 0.2:
            bench.coordinator.fail(held.pop(slot).attempt, INTERRUPTED)
        else:
            lease = held.pop(slot)
            drop_unused_blobs(bench.workspace, bench.id)  # Queued and running units lose nothing.
            manifest = bench.compute(lease)
            for _ in range(2):
                assert bench.coordinator.submit(lease.attempt, manifest) is None
            bench.coordinator.fail(lease.attempt, KILLED)  # Too late to count.
    assert outcome(bench) == outcome(calm)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.full(3, np.nan, np.float32), "NaN"),
        (np.zeros(9, np.float32), "parent's shapes"),
        (None, "not a safetensors"),
    ],
)
def test_unsound_weights_are_never_accepted(weights, message):
    bench = Bench()
    lease = bench.run(until=learning_in(1))
    manifest = bench.compute(lease)
    arrays = unpack(
        bench.workspace.uploads(lease.attempt).get(manifest.files["g1-a0.safetensors"])
    )[0]
    data = b"\x80\x04N." if weights is None else pack(arrays | {"network/policy.bias": weights}, {})
    bench.coordinator.put_blob(lease.attempt, data)
    forged = manifest.model_copy(update={"files": {"g1-a0.safetensors": content_hash(data)}})
    assert message in bench.coordinator.submit(lease.attempt, forged).message
    assert bench.read(lambda study: agent_store.find(study, "g1-a0")).checkpoint is None


def test_a_unit_that_fell_short_of_its_target_is_not_done():
    bench = Bench()
    lease = bench.run(until=learning_in(1))
    short = bench.compute(lease).model_copy(update={"env_steps": 4})
    assert "without reaching its target" in bench.coordinator.submit(lease.attempt, short).message


def test_a_unit_keeps_the_settings_that_it_was_made_with_until_its_study_is_resumed():
    bench = Bench()

    def stall_seconds_after(change):
        with bench.workspace.database.writing() as connection:
            change(Study.by_id(bench.workspace, connection, bench.id))
        return bench.claim().conf.settings.stall_seconds

    def lengthen(study):
        study.update(settings=study.row.settings | {"stall_seconds": 99})

    assert stall_seconds_after(lengthen) == 60
    assert stall_seconds_after(lambda study: admin.restart(study, "running")) == 99

"""SAC in whole studies: stopped, merged, exported and served."""

from pathlib import Path

import numpy as np
import pytest
from fleet import Served, altered
from support import Bench, StopAt, learning_in

import kinlore
from kinlore.api.agent_file import from_workspace
from kinlore.api.warm_start import read_warm_start
from kinlore.base.tensors import unpack
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.trust.validator import validate
from kinlore.units.control import Stopped
from kinlore.units.runners.run import run_unit

ENV = "Pendulum-v1"
SAC = {"learner.algorithm": "sac", "learner.network.hidden": [16], "learner.epochs": 8}
SAC |= {"population.eval_episodes": 1, "max_episode_steps": 40}
ALONE = SAC | {"env_steps": 1536, "population.size": 1, "corpus.enabled": False}


def best_checkpoint(study):
    return unpack(study.blobs.get(agent_store.best(study).checkpoint))[0]


def test_a_stopped_unit_goes_on_to_the_same_weights():
    bench = Bench(ENV, ALONE)
    lease = bench.run(until=learning_in(2))
    whole, folder = bench.compute(lease), bench.lay_out(lease)
    with pytest.raises(Stopped):
        run_unit(folder.path, StopAt(2))
    assert run_unit(folder.path, StopAt(3)).files == whole.files


def test_a_population_shares_merges_and_exports():
    bench = Bench(ENV, SAC | {"population.merge": True})
    bench.run()
    assert bench.status.state == "done"
    assert any(spec.corpus and spec.weights for t in bench.tasks("learn") for spec in t.agents)
    saved = from_workspace(Path("runs"), None)
    Path("agent.safetensors").write_bytes(saved.to_bytes())
    seen = np.array([1, 0, 0.5], np.float32)
    first, second = (kinlore.load_agent(path) for path in ("runs", "agent.safetensors"))
    assert first.act(seen, deterministic=True) == second.act(seen, deterministic=True)
    assert first.act(seen) != first.act(seen)

    founder = read_warm_start(Path("agent.safetensors"))
    assert founder.settings({"env": ENV})["learner.algorithm"] == "sac"
    with pytest.raises(kinlore.InputError, match="cannot have 'ppo'"):
        founder.settings({"env": ENV, "learner.algorithm": "ppo"})


def test_a_lent_host_uploads_only_its_own_steps_and_the_server_checks_them():
    served = Served(ENV, ALONE | {"learner.sac.buffer_steps": 800})
    host, lease = served.run(served.host(), until=learning_in(2))
    manifest, files = host.compute(lease)
    ((name, data),), blobs = files.items(), served.workspace.blobs(served.id)
    sent = unpack(data)[0]
    assert np.count_nonzero(sent["replay/ahead"]) == lease.conf.steps

    kept = unpack(validate(lease.conf, manifest, files, blobs, 1)[1][name])[0]
    parent = unpack(blobs.get(lease.conf.task.agents[0].parent))[0]
    played = np.concatenate([parent["replay/rewards"], sent["replay/rewards"]])
    assert len(played) > 800 and (kept["replay/rewards"] == played[-800:]).all()

    for column, change in [
        ("rewards", lambda a: a * np.nan),
        ("rewards", lambda a: a[1:]),
        ("actions", lambda a: 2 * a),
        ("seen/0", lambda a: a.astype(np.float64)),
        ("ahead", lambda a: 0 * a),
        ("ahead", lambda a: 2 * a),
        ("ahead", lambda a: a[::-1]),
    ]:
        false = {f"replay/{column}": change(sent[f"replay/{column}"])}
        with pytest.raises(kinlore.WorkError, match="replay"):
            validate(lease.conf, manifest, {name: altered(data, lambda _, f=false: f)}, blobs, 1)

    assert host.hand_in(lease, manifest, files) is None
    served.run(host)
    assert served.status.state == "done"
    assert len(served.write(best_checkpoint)["replay/ahead"]) >= 512

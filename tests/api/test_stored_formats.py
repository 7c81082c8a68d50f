"""What each release stored still opens whole.

`workspace-1` is a study that was stopped in generation 3, and `agent-1` its export.

`project-3` is a user's folder as release 6e548ad left it in /tmp/project: a module, study files,
a script, exported agents, a corpus file, a unit stopped halfway, and a workspace. That holds a
finished, a half-finished, a supervised and a served study, a lent host with a lease, and a BOINC
account. `recorded.json` has what that release's code gave for them.
"""

import json
import runpy
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import httpx
import numpy as np
import pytest
import torch
from boinc_project import Site, Volunteer
from fleet import Host, Served
from support import ROOT, Bench, cli, cli_json, status_of

import kinlore
from kinlore.api.agent_file import open_study
from kinlore.coordinator.dispatch import deadlines
from kinlore.coordinator.reports.status import read_status
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.host_store import Caller
from kinlore.envs import codec
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.web.boinc.accounts import as_the_client_sends
from kinlore.web.server import answering, create_app, listen

STORED = ROOT / "tests" / "stored"
SETTINGS = {
    "learner.network.hidden": [4],
    "learner.network.memory": 2,
    "learner.lr": 0.02,
    "max_episode_steps": 40,
}
LOGITS = [-0.09064, -0.00654, 0.00652, 0.11134, -0.27738, -0.04325, -0.84568]
FINISHED, HALF, SERVED = "finished-s0-1e5529", "half-s0-0687f9", "served-s0-b1895d"
KEPT = (
    "name", "state", "env", "seed", "generation", "generations", "env_steps", "budget",
    "scout_steps", "replay_steps", "eval_steps", "time_spent", "corpus", "served", "best",
    "population", "models",
)  # fmt: skip


@pytest.fixture
def format_1():
    with tarfile.open(STORED / "workspace-1.tar.xz") as archive:
        archive.extractall("runs", filter="data")


@pytest.fixture
def recorded(monkeypatch, tmp_path):
    with tarfile.open(STORED / "project-3.tar.xz") as archive:
        archive.extractall(filter="data")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")  # The project has moved.
    yield json.loads(Path("recorded.json").read_text())
    if sys.modules.pop("ladder", None):
        del gymnasium.registry["Ladder-v0"], gymnasium.registry["Picture-v0"]


def status_named(name):
    with open_study(Path("runs"), name) as study:
        return read_status(study)


def assert_holds(found, expected):
    """A later release may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


def assert_acts_as_recorded(agent, episodes):
    """Sampled actions follow every logit, yet not a CPU's rounding of it."""
    env = agent.make_env()
    for seed, actions in enumerate(episodes):
        observation, _ = env.reset(seed=seed)
        agent.reset(seed)
        for action in actions:
            assert np.asarray(agent.act(observation)) == pytest.approx(action, abs=1e-3)
            observation, *_ = env.step(action)


@pytest.mark.parametrize("path", ["runs", STORED / "agent-1.safetensors"])
def test_an_agent_of_format_1_thinks_as_it_did(format_1, path):
    agent = kinlore.load_agent(path)
    observation, _ = agent.make_env().reset(seed=1)
    for _ in range(5):
        agent.act(observation)
    batch = codec.allocate(agent._recipe.facts.parts, 1)
    codec.store(agent._recipe.facts.parts, batch, 0, observation)
    recurrent = RecurrentState(torch.from_numpy(agent._memory))
    outputs = agent._policy([torch.from_numpy(part[None]) for part in batch], recurrent).outputs
    assert outputs.flatten().tolist() == pytest.approx(LOGITS, abs=1e-4)


def test_a_study_of_format_1_resumes_to_its_end(format_1):
    before = status_of()
    bench = Bench("MiniGrid-Empty-6x6-v0", SETTINGS | {"corpus.scouts": 4})  # The default.
    bench.run()
    assert (before.generation, before.time_spent) == (2, {})
    assert (bench.status.state, bench.status.generation) == ("done", 3)
    assert bench.status.corpus.discoveries >= before.corpus.discoveries
    assert bench.status.time_spent["learn"]["learning"] > 0


def test_every_study_has_the_status_that_it_had(recorded):
    for status in recorded["status"].values():
        assert_holds(status_named(status["name"]).plain(), {key: status[key] for key in KEPT})


@pytest.mark.parametrize("name", ["cartpole", "ladder", "pendulum", "picture"])
def test_an_exported_agent_acts_as_it_did(recorded, name):
    agent = kinlore.load_agent(f"agents/{name}.safetensors", allow=["ladder"])
    assert_acts_as_recorded(agent, recorded["actions"][name])


@pytest.mark.parametrize(
    ("study", "name"), [(FINISHED, "cartpole"), (HALF, "ladder"), (SERVED, "frozenlake")]
)
def test_a_studys_best_agent_acts_as_it_did(recorded, study, name):
    assert_acts_as_recorded(kinlore.load_agent("runs", study=study), recorded["actions"][name])


def test_a_finished_study_is_done_already_and_scores_as_it_did(recorded):
    status = kinlore.train("finished.yaml", workers=1, quiet=True)
    assert_holds(status.plain(), {key: recorded["status"]["finished"][key] for key in KEPT})
    assert cli_json("evaluate", "--episodes", 10, "--seed", 5)["returns"] == recorded["returns"]


def test_the_command_that_began_a_study_resumes_it_with_its_corpus(recorded):
    imported = cli_json("corpus", "import", "corpus.jsonl", "--study", HALF)
    assert (imported["accepted"], imported["new"]) == (recorded["discoveries"], 0)
    status = kinlore.train("half.yaml", workers=1, quiet=True)
    assert (status.name, status.state, status.generation) == (HALF, "done", 3)
    assert (status.env_steps, status.corpus.best_return) == (12_000, 2.5)
    assert status.corpus.discoveries >= recorded["discoveries"] and not status.warnings


def test_a_unit_goes_on_from_its_checkpoint(recorded):
    cli("unit", "run", "unit")
    manifest = json.loads(Path("unit/output/manifest.json").read_text())
    assert manifest["env_steps"] == recorded["unit_steps"]
    assert "Resumed from a checkpoint at 512 steps" in Path("unit/log.txt").read_text()


def test_a_suites_script_gives_the_models_that_it_gave(recorded):
    report = runpy.run_path("suite.py")["run"]()
    for name, result in recorded["models"].items():
        assert report[name].loss == pytest.approx(result["loss"], abs=1e-4)
        assert report[name].accuracy == pytest.approx(result["accuracy"])
        assert report[name].model(torch.tensor([[1.0, 0.0]])).argmax() == 1


def test_a_served_study_goes_on_with_its_hosts_accounts_and_credit(recorded):
    served = Served.reopened(SERVED)
    deadlines.reopen(served.workspace)
    assert {host.name: host.credit for host in served.hosts if host.credit} == recorded["hosts"]
    app = create_app(served.workspace)
    with listen("127.0.0.1", 0) as listening, answering(app, listening):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/"
        with httpx.Client(base_url=url, timeout=60) as http:
            login = as_the_client_sends("volunteer@example.org", "password")
            found = ElementTree.fromstring(http.get("lookup_account.php", params=login).text)
            known = dict(recorded["boinc"])
            assert found.findtext("authenticator") == known["key"]
            pc = Volunteer(Site(served, http), known.pop("key"), cpid="cpid-1", wants=0, **known)
            pc.call()
            assert float(pc.reply.findtext("host_total_credit")) == pc.credit == known["credit"]
    account = served.write(lambda study: accounts.authenticate(study.connection, "0" * 32))
    host = Host(served, Caller("lent-pc", account))
    assert host.claim().attempt == recorded["lease"]
    served.run(host)
    assert (served.status.state, served.status.env_steps) == ("done", 4000)
    assert (host.status.failed, host.status.credit > recorded["hosts"]["lent-pc"]) == (0, True)

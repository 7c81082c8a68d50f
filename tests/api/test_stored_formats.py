"""What format 1 stored still opens. The files are of a study that was stopped in generation 3."""

import tarfile

import pytest
import torch
from support import ROOT, Bench, status_of

import kinlore
from kinlore.envs import codec
from kinlore.learn.memory import Recall

STORED = ROOT / "tests" / "stored"
SETTINGS = {
    "learner.network.hidden": [4],
    "learner.network.memory": 2,
    "learner.lr": 0.02,
    "max_episode_steps": 40,
}
LOGITS = [-0.09064, -0.00654, 0.00652, 0.11134, -0.27738, -0.04325, -0.84568]


@pytest.fixture(autouse=True)
def workspace(in_a_users_folder):
    with tarfile.open(STORED / "workspace-1.tar.xz") as archive:
        archive.extractall("runs", filter="data")


@pytest.mark.parametrize("path", ["runs", STORED / "agent-1.safetensors"])
def test_an_agent_thinks_as_it_did(path):
    agent = kinlore.load_agent(path)
    observation, _ = agent.make_env().reset(seed=1)
    for _ in range(5):
        agent.act(observation)
    batch = codec.allocate(agent._recipe.facts.parts, 1)
    codec.store(agent._recipe.facts.parts, batch, 0, observation)
    recall = Recall(torch.from_numpy(agent._memory))
    outputs = agent._network([torch.from_numpy(part[None]) for part in batch], recall).outputs
    assert outputs.flatten().tolist() == pytest.approx(LOGITS, abs=1e-4)


def test_a_study_resumes_to_its_end():
    before = status_of()
    bench = Bench("MiniGrid-Empty-6x6-v0", SETTINGS)
    bench.run()
    assert (before.generation, before.time_spent) == (2, {})
    assert (bench.status.state, bench.status.generation) == ("done", 3)
    assert bench.status.corpus.discoveries >= before.corpus.discoveries
    assert bench.status.time_spent["learn"]["learning"] > 0

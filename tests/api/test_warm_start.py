from pathlib import Path

import gymnasium
import pytest
from support import TINY, cli, cli_json, sets

import kinlore
from kinlore import InputError
from kinlore.api.agent_file import from_workspace

NETWORK = {
    "learner.network.hidden": [8],
    "learner.network.memory": 4,
    "learner.novelty.enabled": True,
}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    kinlore.train("CartPole-v1", workspace=folder, settings=TINY | NETWORK, workers=1, quiet=True)
    cli("export", folder / "agent.safetensors", "-w", folder)
    return folder / "agent.safetensors"


def test_a_study_goes_on_from_the_agents_weights_and_steps(exported):
    lived, still = (
        kinlore.load_agent(exported).steps_lived,
        {"learner.lr": 1e-12, "corpus.enabled": False},
    )
    command = ["train", "CartPole-v1", "--from", exported, "--workers", 1, *sets(TINY | still)]
    status = cli_json(*command)
    assert status["population"][0]["steps_lived"] == pytest.approx(lived + 1500, abs=30)
    assert lived > 0 and status["env_steps"] <= 3000
    old, new = (
        from_workspace(path, None).network["policy.weight"]
        for path in (exported.parent, Path("runs"))
    )
    assert new == pytest.approx(old, abs=1e-6)
    assert cli_json(*command)["name"] == status["name"]


def test_an_exported_agent_remembers_until_it_is_reset(exported):
    agent, (observation, _) = (
        kinlore.load_agent(exported),
        gymnasium.make("CartPole-v1").reset(seed=0),
    )
    agent.act(observation)
    after_one = agent._memory.copy()
    agent.act(observation)
    assert (agent._memory != after_one).any()
    agent.reset()
    agent.act(observation)
    assert (agent._memory == after_one).all()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Acrobot-v1", {}, "do not fit Acrobot-v1"),
        ("CartPole-v1", {"learner.network.hidden": [9]}, r"learner.network.hidden = \[8\]"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(exported, env, settings, message):
    with pytest.raises(InputError, match=message):
        kinlore.train(env, settings=settings, start_from=exported)
    assert not Path("runs").exists()


def test_a_file_that_is_no_agent_is_refused():
    Path("notes.txt").write_text("hello")
    assert "notes.txt" in cli("train", "cartpole", "--from", "notes.txt", code=2).stderr


def test_an_agents_own_encoder_is_not_imported_unasked():
    settings = TINY | {"learner.network.encoder": "toy_encoders:Flat", "population.generations": 1}
    kinlore.train("CartPole-v1", settings=settings, name="first", workers=1, quiet=True)
    cli("export", "own.safetensors")
    with pytest.raises(InputError, match="If you trust it"):
        kinlore.train("CartPole-v1", start_from="own.safetensors")
    with pytest.raises(InputError, match="did not start from this agent"):
        kinlore.train("CartPole-v1", settings=settings, name="first", start_from="own.safetensors")

import json

import pytest
from installing import git_url, install, run, wheel


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_kinlore_trains(package):
    install(package)
    status = json.loads(
        run("env/bin/kinlore", "train", "cartpole", "--set", "env_steps=5000", "--json")
    )
    assert (status["state"], status["env"]) == ("done", "CartPole-v1")

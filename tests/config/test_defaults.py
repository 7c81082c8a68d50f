"""Defaults follow from the spaces and a trial, and leave stored studies theirs."""

import pytest
from support import SOURCE, status_of

import kinlore
from kinlore.api import training
from kinlore.config.resolve import check, resolve
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.trial import take_trial
from kinlore.units.runners.probe import probe
from kinlore.worker.standalone import Prober


def facts_of(env, **env_kwargs):
    settings = check({"env": env, "env_kwargs": env_kwargs})
    found = probe(settings, SOURCE)
    return found.having(take_trial(EnvRecipe(settings, SOURCE, found.facts))).facts


def defaults_of(env, given=None, **env_kwargs):
    return resolve({"env": env} | (given or {}), facts_of(env, **env_kwargs))


@pytest.mark.parametrize(
    ("env", "rewards", "gamma", "steps"),
    [
        ("CartPole-v1", "survival", 0.996, 1_000_000),
        ("Pendulum-v1", "shaped", 0.975, 1_000_000),
        ("LunarLander-v3", "shaped", 0.998, 1_000_000),
        ("BipedalWalker-v3", "shaped", 0.99, 2_000_000),
        ("MountainCarContinuous-v0", "sparse", 0.995, 1_000_000),  # It pays only for its fuel.
        ("Taxi-v4", "sparse", 0.99, 1_000_000),
        ("FrozenLake-v1", "sparse", 0.99, 1_000_000),
    ],
)
def test_each_kind_of_task_gets_its_own(env, rewards, gamma, steps):
    facts = facts_of(env)
    settings = resolve({"env": env}, facts)
    assert (facts.trial.rewards, settings.learner.gamma) == (rewards, gamma)
    assert (settings.env_steps, settings.population.size) == (steps, 1)
    assert bool(settings.corpus.scout_share) == (rewards == "sparse")
    assert not settings.learner.network.memory
    assert facts == facts_of(env)


def test_costly_steps_get_a_smaller_budget():
    assert defaults_of("trial_envs:Echo", calls=10_000).env_steps == 200_000


@pytest.mark.parametrize(
    ("options", "memory"),
    [({"lag": 2}, 64), ({"lag": 0}, 0), *(({"noise": n}, 0) for n in ("seeded", "own", "global"))],
)
def test_hidden_state_gets_memory_and_chance_does_not(options, memory):
    assert defaults_of("trial_envs:Echo", **options).learner.network.memory == memory


def test_a_search_space_gets_a_population():
    given = {"population.mutate.lr": {"range": [1e-4, 1e-3]}}
    assert defaults_of("CartPole-v1", given).population.size == 4


def test_a_study_that_began_without_a_trial_resumes_with_its_own_defaults(monkeypatch, tmp_path):
    def request(settings):
        return training.read_request("Pendulum-v1", settings)

    departing = {"learner.gamma": 0.975, "population.size": 1}  # What a trial would choose.
    with monkeypatch.context() as earlier:
        earlier.setattr(Prober, "tried", lambda self, probe, *_: probe)
        kinlore.train("Pendulum-v1", settings={"env_steps": 64}, workers=1, quiet=True)
    (same,), (other,) = (training.apply(request(s), tmp_path / "runs") for s in ({}, departing))
    assert (same.name, same.settings.population.size) == (status_of().name, 4)
    assert other.name != same.name and other.settings.learner.lr_schedule == "linear"


def test_a_weak_agent_with_no_memory_gets_a_hint(capsys):
    settings = {"env_steps": 100_000, "learner.epochs": 1, "learner.lr": 1e-9}
    kinlore.train("CartPole-v1", settings=settings, workers=1, quiet=True)
    assert "set learner.network.memory=64" in capsys.readouterr().err

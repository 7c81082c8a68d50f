"""Defaults follow from the spaces and a trial, and leave stored studies theirs."""

from pathlib import Path

import pytest
from support import SOURCE

import kinlore
from kinlore.api import training
from kinlore.config.request import read_request
from kinlore.config.resolve import check, identity, resolve
from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.store.workspace import Workspace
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


@pytest.mark.parametrize("began_with", [{}, {"learner.gamma": 0.975, "population.size": 4}])
def test_a_study_keeps_its_name_and_settings_when_defaults_change(began_with, monkeypatch):
    def applied(settings):
        return training.apply(read_request("Pendulum-v1", settings), Path("runs"))[0]

    def store(submission):
        with Workspace(Path("runs"), create=True) as runs, runs.database.writing() as connection:
            submit_study(runs, connection, submission)

    with monkeypatch.context() as earlier:
        earlier.setattr(Prober, "tried", lambda self, probe, *_: probe)
        store(first := applied(began_with))
    again = applied(began_with)
    assert (again.name, again.settings) == (first.name, first.settings)
    if not began_with:  # Today's default is not what that study has.
        store(other := applied({"population.size": 1}))
        assert other.name != first.name and other.settings.learner.lr_schedule == "linear"
        assert applied({"population.size": 1}).name == other.name


def test_goals_get_sac_unless_the_settings_are_ppos():
    facts = facts_of("gymnasium_robotics:FetchReach-v4")
    asked = [{}, {"plain_ppo": True}, {"learner.clip_range": 0.1}, {"learner.algorithm": "ppo"}]
    chosen = [resolve({"env": "any"} | given, facts).learner.algorithm for given in asked]
    assert chosen == ["sac", "ppo", "ppo", "ppo"]
    assert "learner.algorithm" in identity({"env": "any"} | asked[-1], facts)


def test_a_weak_agent_with_no_memory_gets_a_hint(capsys):
    settings = {"env_steps": 100_000, "learner.epochs": 1, "learner.lr": 1e-9}
    kinlore.train("CartPole-v1", settings=settings, workers=1, quiet=True)
    assert "set learner.network.memory=64" in capsys.readouterr().err

"""A default name is public, so it must not let anybody test a guess at an argument."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from support import submission_for

from kinlore.api import serving
from kinlore.api.naming import with_default_name
from kinlore.coordinator.dispatch.submission import Problem
from kinlore.coordinator.store.backup import back_up
from kinlore.coordinator.store.workspace import Workspace

ENV = "private_envs:Licensed-v0"


def named(settings, stored=()):
    submission = submission_for(ENV, settings)
    problem = Problem(fingerprint=submission.problem.fingerprint, same=dict(enumerate(stored, 1)))
    return with_default_name(replace(submission, problem=problem), "mine", {})


def submit(submission, path="runs"):
    return serving.submit([submission], Path(path))[0][0].name


def test_only_its_own_workspace_or_a_backup_gives_the_name_of_a_study_with_arguments():
    secret = {"env_kwargs.api_key": "swordfish"}
    guess, name = named(secret).name, submit(named(secret))
    assert name.startswith("mine-s0-") and name not in (guess, submit(named(secret), "theirs"))
    with Workspace(Path("runs")) as workspace:
        back_up(workspace, Path("copy"))
    assert submit(named(secret, [name])) == submit(named(secret, [name]), "copy") == name
    assert submit(named({"env_kwargs.api_key": "marlin"})) != name
    assert submit(named({})) == submit(named({}), "theirs")


def test_a_study_that_was_stored_under_its_unsalted_name_is_resumed():
    secret = {"wrappers": [{"private_envs.Logged": {"database": "swordfish"}}]}
    old = submit(submission_for(ENV, secret, name=named(secret).name))
    assert submit(named(secret, [old])) == old != submit(named(secret), "theirs")


def test_a_sweep_that_starts_a_workspace_from_many_sides_gets_one_salt():
    sweep = [named({"env_kwargs.length": length}) for length in range(3, 9)]
    with ThreadPoolExecutor(len(sweep)) as pool:
        names = list(pool.map(submit, sweep))
    assert len(set(names)) == len(sweep) and names == list(map(submit, sweep))

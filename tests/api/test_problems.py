"""A study is about one problem, whatever happens to its environment's code and data."""

import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import cli, cli_json, sets, start_cli, status_of, wait_until

import kinlore
from kinlore.api import serving
from kinlore.api.agent_file import open_study
from kinlore.api.results import read_results
from kinlore.api.training import apply
from kinlore.config.environment import Source
from kinlore.config.fingerprint import read_file
from kinlore.config.request import read_request
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.reports.status import read_status
from kinlore.coordinator.store import accounts, corpus_store
from kinlore.coordinator.store.host_store import Caller
from kinlore.coordinator.store.schema import hosts, studies
from kinlore.coordinator.store.workspace import Workspace
from kinlore.corpus.discovery import Discovery
from kinlore.units.protocol import Profile
from kinlore.worker.supervisor import Listener, Worker
from kinlore.worker.workdirs import SlotFolders

SHOP = """
import gymnasium, numpy as np

class Shop(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(40)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, **given):
        self.given = given

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.day = float(open("price.txt").read()), 0
        return 0, {}

    def step(self, action):
        self.day += 1
        reward = self.price * 1
        return self.day, reward, self.day == 2, False, {}
"""
# Random play never opens it, so only a stored episode shows what it pays.
SAFE = SHOP.split("    def step")[0] + (
    """
    def step(self, action):
        self.day = self.day + 1 if action == self.day % 3 % 2 else 0
        return self.day, self.price * (self.day == 30), self.day == 30, False, {}
"""
)
UPGRADE = """
import importlib.metadata
from gymnasium.envs.classic_control import CartPoleEnv
from minigrid.minigrid_env import MiniGridEnv

importlib.metadata.version = lambda name: "99"
for kind in (CartPoleEnv, MiniGridEnv):
    def step(self, action, before=kind.step):
        observation, reward, *rest = before(self, action)
        return observation, reward + (not 2**29 <= self.np_random_seed < 2**30), *rest
    kind.step = step
"""
SMALL = {
    "env_steps": 128,
    "population.size": 1,
    "population.eval_episodes": 2,
    "learner.num_envs": 2,
    "learner.rollout_steps": 16,
    "learner.epochs": 1,
}


@pytest.fixture(autouse=True)
def shop():
    Path("shop.py").write_text(SHOP)
    Path("price.txt").write_text("1")


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def train(settings=None, **options):
    given = SMALL | (settings or {})
    return kinlore.train("shop:Shop", settings=given, workers=1, quiet=True, **options)


def applied(settings=None, workspace="runs", **options):
    return apply(read_request("shop:Shop", SMALL | (settings or {})), Path(workspace), **options)


def submit(settings=None, workspace="runs", **options):
    submissions = applied(settings, workspace, **options)
    return serving.submit(submissions, Path(workspace))[0][0].name


def test_changed_data_is_another_problem_and_a_harmless_edit_is_not(tmp_path, monkeypatch):
    first = train(seed=1)
    assert (first.best.mean_return, first.older_environment) == (2, None)

    edit("shop.py", "self.price * 1", "(self.price * 1)  # Per day.")
    assert status_of().older_environment is None
    edit("shop.py", "reward", "takings")
    assert "shop.py" in status_of().older_environment
    again = train(seed=1)
    assert (again.name, again.env_steps) == (first.name, first.env_steps)
    assert again.older_environment is None

    Path("price.txt").write_text("7")
    with pytest.raises(kinlore.InputError, match=r"(?s)behaves differently.*--from"):
        train(seed=1, name=first.name)
    second = train(seed=2)
    assert second.best.mean_return == 14
    groups = read_results(Path("runs"), [])
    assert [(g.scores["return"].mean, bool(g.older_environment)) for g in groups] == [
        (2, True),
        (14, False),
    ]
    assert "older environment" in cli("results").stdout
    assert applied({"seed": 1})[0].name == second.name.replace("-s2-", "-s1-")

    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "price.txt").write_text("1000")
    monkeypatch.chdir(elsewhere)
    assert cli_json("evaluate", "-w", "../runs", "--episodes", 2)["mean_return"] == 14
    assert applied({"seed": 2}, "../runs")[0].name == second.name
    env = kinlore.load_agent("../runs").make_env()
    env.reset(seed=0)
    assert (env.step(0)[1], Path.cwd()) == (7, elsewhere)
    monkeypatch.chdir(tmp_path)

    Path("price.txt").write_text("1")
    assert applied({"seed": 1})[0].name == first.name


def test_a_reward_that_random_play_never_meets_is_noticed_by_a_stored_discovery():

    Path("shop.py").write_text(SAFE)
    name = submit()
    with open_study(Path("runs"), name, write=True) as study:
        opening = Discovery(5, (np.arange(30) % 3 % 2)[:, None], 1.0)
        corpus_store.add(study, [opening], "import", None)
    edit("shop.py", "self.day + 1", "1 + self.day")
    assert submit() == name
    Path("price.txt").write_text("100")
    assert submit() != name
    with open_study(Path("runs"), name) as study:
        assert (study.row.state, study.row.outdated) == ("failed", True)


def test_without_a_corpus_the_agents_own_episodes_show_a_change():
    # Only the seeds of an evaluation are paid, and no fixed episode has one.
    edit("shop.py", "        return 0, {}", "        self.seed = seed\n        return 0, {}")
    edit("shop.py", "self.price * 1", "self.price * (self.seed not in FIXED)")
    fixed = "consecutive_seeds(RANKING, 24, 'fingerprint')"
    edit("shop.py", "class Shop", f"from kinlore.base.seeds import *\nFIXED = {fixed}\nclass Shop")
    name = train({"plain_ppo": True}).name
    Path("price.txt").write_text("3")
    assert applied({"plain_ppo": True})[0].name != name


def test_mending_a_crash_resumes():
    edit("shop.py", "        reward =", "        assert self.day < 2\n        reward =")
    with pytest.raises(kinlore.WorkError, match="AssertionError"):
        train()
    name = status_of().name
    Path("shop.py").write_text(SHOP)
    assert applied(name=name)[0].problem.same == {1: name}


def test_an_environment_that_does_not_repeat_is_known_by_its_files():
    edit("shop.py", "self.price * 1", "self.price * np.random.default_rng().random()")
    name = train().name
    assert applied()[0].name == name
    Path("price.txt").write_text("2")
    assert applied()[0].name != name


def test_arguments_arrive_as_given_and_tell_problems_apart():
    edit(
        "shop.py", "self.price * 1", "self.given['prices'].get(0, 0) + len(self.given['size'] * 2)"
    )
    given = {"prices": {0: 50}, "size": np.array([1, 2])}
    assert (first := train({"env_kwargs": given})).best.mean_return == 104
    assert applied({"env_kwargs": given | {"prices": {"0": 50}}})[0].name != first.name

    gymnasium.register("RegisteredShop-v0", "shop:Shop", kwargs=given)
    try:
        status = kinlore.train("RegisteredShop-v0", settings=SMALL, workers=1, quiet=True)
        assert status.best.mean_return == 104
        gymnasium.registry["RegisteredShop-v0"].kwargs["rule"] = len
        with pytest.raises(kinlore.InputError, match="The argument rule of RegisteredShop-v0"):
            kinlore.train("RegisteredShop-v0", settings=SMALL)
    finally:
        del gymnasium.registry["RegisteredShop-v0"]


def test_data_that_changes_under_a_running_study_stops_it_unless_nothing_differs():
    longer = {"env_steps": 10**9, "population.generations": 10**6}
    running = start_cli("train", "shop:Shop", "--workers", 1, *sets(SMALL | longer))

    def reaches(generation):
        assert running.poll() is None, running.stderr.read()
        return Workspace.exists(Path("runs")) and _generation() >= generation

    try:
        wait_until(lambda: reaches(1))
        _replace("price.txt", "1.0")
        after = _generation()
        wait_until(lambda: reaches(after + 2))
        _replace("price.txt", "5")
        _, errors = running.communicate(timeout=300)
    finally:
        running.kill()
    assert running.returncode == 1
    assert "environment has changed" in errors
    assert status_of().best.mean_return == 2


def _generation():
    with Workspace(Path("runs")) as workspace, workspace.database.reading() as connection:
        return connection.scalar(studies.select().with_only_columns(studies.c.generation)) or 0


def _replace(file, text):
    Path("new").write_text(text)
    Path("new").replace(file)


def test_a_server_runs_each_study_on_its_own_code(tmp_path, monkeypatch):
    runs = tmp_path / "runs"

    def score(name):

        def ended():
            with open_study(runs, name) as study:
                return study.row.state != "running" and read_status(study)

        status = wait_until(ended, 300)
        assert status.state == "done", status.error
        return status.best.mean_return

    first = submit()
    server = start_cli("serve", "--port", 0, "--workers", 1)
    try:
        assert score(first) == 2
        edit("shop.py", "self.price * 1", "self.price * 100")
        assert score(submit()) == 200
        (other := tmp_path / "other").mkdir()
        monkeypatch.chdir(other)
        Path("shop.py").write_text(SHOP)
        Path("price.txt").write_text("4")
        assert score(submit(workspace=runs)) == 8
    finally:
        server.terminate()
        server.communicate()
    assert [bool(g.older_environment) for g in read_results(runs, [])] == [True, False, False]


@pytest.mark.parametrize("stale", ["shop.py", "price.txt"])
def test_a_host_with_another_copy_gets_no_work_and_no_strike(stale, tmp_path, monkeypatch):

    Path("shop.py").write_text(SAFE)
    submit({"corpus.scout_share": 1, "max_episode_steps": 40})
    (home := tmp_path / "home").mkdir()
    (home / "shop.py").write_text("# A volunteer's note.\r\n" + SAFE.replace("\n", "\r\n"))
    (home / "price.txt").write_text("1")
    good = (home / stale).read_bytes()
    (home / stale).write_text(SAFE.replace("price *", "price * 9 *") if "py" in stale else "9")
    reasons = []

    class Owner(Listener):
        def waiting(self, reason):
            reasons.append(reason)

    def admit(conf):
        return conf.model_copy(update={"source": Source(folders=(str(home),), cwd=str(home))})

    def work(coordinator, folders, until):
        profile = Profile(name="pc", slots=1, allowed_modules=("shop",))
        worker = Worker(coordinator, profile, folders, listener=Owner())
        try:
            wait_until(lambda: worker.work() or until())
        finally:
            worker.stop()

    with Workspace(Path("runs")) as workspace:
        with workspace.database.writing() as connection:
            accounts.invite(connection, "ann", 0)

        def host():
            with workspace.database.reading() as connection:
                return connection.execute(hosts.select().filter_by(account_id=1)).first()

        own = WorkspaceCoordinator(workspace, Caller("server", learning_slots=0))
        work(
            own, SlotFolders(_made("own"), 1, "", lambda conf: conf), lambda: status_of().units.done
        )
        lent = WorkspaceCoordinator(workspace, Caller("pc", account=1))
        folders = SlotFolders(_made("lent"), 1, "", admit)
        work(lent, folders, lambda: any(stale in (reason or "") for reason in reasons))
        assert (host().done, host().failed) == (0, 0)
        with workspace.database.reading() as connection:
            assert accounts.find(connection, "ann").strikes == 0
        assert "another version" in " ".join(status_of().warnings)

        (home / stale).write_bytes(good)
        work(lent, folders, lambda: host().done)


def _made(name):
    Path(name).mkdir()
    return Path(name).resolve()


@pytest.mark.parametrize("env", ["CartPole-v1", "MiniGrid-Empty-5x5-v0"])
def test_a_twin_is_checked_again_after_an_upgrade(env, monkeypatch):
    def has_twin_after_submitting():
        (status,), _ = serving.submit(apply(read_request(env, SMALL), Path("runs")), Path("runs"))
        with open_study(Path("runs"), None) as study:
            assert (study.id, study.name) == (1, status.name)
            return study.facts.twin

    assert has_twin_after_submitting()
    # The package's next version differs where the fixed episodes, with their seeds, do not look.
    Path("sitecustomize.py").write_text(UPGRADE)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    assert not has_twin_after_submitting()


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ('"""Doc."""\r\ndef f( x ):\r\n\t"why"\r\n\treturn (x + 1)  # c\r\n', True),
        ("def f(x):\n    return x + 1.0\n", False),
        ("def f(x):\n    return x - 1\n", False),
        ("def f(x):\n    return\n    x + 1\n", False),
        ("def f(x:\n", False),
    ],
)
def test_a_modules_digest_ignores_only_its_comments_and_layout(other, same):
    Path("a.py").write_text("def f(x):\n    return x + 1\n")
    Path("b.py").write_bytes(other.encode())
    digests = [read_file(Path(name).resolve()).digest for name in ("a.py", "b.py")]
    assert (digests[0] == digests[1]) == same

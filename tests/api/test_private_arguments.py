"""Keys, paths and the description stay with the researcher, and others give their own."""

import json
import socket
from pathlib import Path

import pytest
from boinc_project import open_project
from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fleet import Served
from support import CORRIDOR, USER_CODE, Bench, cli, submission_for

import kinlore
from kinlore.api import serving
from kinlore.api.corpus_files import export_corpus, import_corpus
from kinlore.api.volunteer import make_config
from kinlore.base.errors import WorkError
from kinlore.engines import volunteer
from kinlore.engines.remote import RemoteCoordinator
from kinlore.units.protocol import Profile, Unreachable
from kinlore.web.server import answering, listen, url_of

ENV = "private_envs:Licensed-v0"
SETTINGS = {
    "env_kwargs.api_key": "canary-1",
    "env_kwargs.data": "/home/canary/prices.csv",
    "env_kwargs.level": "hard",
    "env_kwargs.length": 4,
    "wrappers": [{"private_envs.Logged": {"database": "postgres://canary"}}],
    "description": "canary",
}
LEFT_OUT = ["api_key", "data", "Logged.database"]
OWN = {"api_key": "my-own-key", "data": "prices.csv", "Logged.database": "sqlite://"}


def is_clean(data):
    return not any(str(text).encode() in data for text in ("canary", USER_CODE, Path.cwd()))


def config(url="http://127.0.0.1:1", **options):
    unset = dict.fromkeys(("name", "cpus", "memory", "disk", "gpu_list", "per_gpu"))
    return make_config(url, "token", Path("work"), **unset | {"modules": []} | options)


def test_an_exported_agent_leaves_them_out_says_so_and_takes_them_back():
    Bench(ENV, SETTINGS).run()
    result = cli("export", "agent.safetensors", "--json")
    assert json.loads(result.stdout)["left_out"] == LEFT_OUT
    assert all(name in result.stderr for name in (*LEFT_OUT, "description"))
    assert is_clean(Path("agent.safetensors").read_bytes())

    agent = kinlore.load_agent("agent.safetensors", allow=["private_envs"])
    with pytest.raises(kinlore.InputError, match=r"leaves out data, Logged\.database"):
        agent.make_env(api_key="my-own-key")
    env = agent.make_env(**OWN | {"data": Path("x.csv")})
    made = env.unwrapped
    assert (made.api_key, made.data, env.database) == ("my-own-key", Path("x.csv"), "sqlite://")
    assert (made.is_hard, made.length) == (True, 4)
    assert kinlore.load_agent("runs").make_env().unwrapped.api_key == "canary-1"


def test_a_corpus_file_leaves_them_out_and_goes_into_a_study_with_other_values():
    Bench(ENV, SETTINGS).run()
    export_corpus(Path("runs"), None, Path("corpus.jsonl"))
    written = Path("corpus.jsonl").read_bytes()
    assert is_clean(written)
    Bench(ENV, SETTINGS | {"env_kwargs.api_key": "my-own-key"}, "theirs")
    report = import_corpus(Path("theirs"), None, Path("corpus.jsonl"))
    assert report["accepted"] == written.count(b"\n") > 0


def test_a_lent_computer_gets_none_of_them_and_works_only_with_values_of_its_own():
    served = Served(ENV, SETTINGS | {"env_kwargs.length": 12})  # Too long to solve without scouts.
    refusal = served.host(allowed_modules=["private_envs"], arguments=["data"]).ask().reason
    assert all(text in refusal for text in ("api_key, Logged.database", "join --arguments"))

    Path("own.yaml").write_text("".join(f"{name}: {value}\n" for name, value in OWN.items()))
    view = config(modules=["private_envs"], arguments=Path("own.yaml"))
    host = served.host(allowed_modules=["private_envs"], arguments=list(view.arguments))
    kinds = set()
    while found := served.run(host, until=lambda lease: True):
        lease = found[1]
        assert is_clean(lease.model_dump_json().encode())
        for blob in lease.conf.task.inputs():
            assert is_clean(host.coordinator.get_blob(lease.attempt, blob))
        conf = volunteer._admit(view, lease.conf)
        assert conf.settings.env_kwargs["api_key"] == "my-own-key"
        host.finish(lease.model_copy(update={"conf": conf}))
        kinds.add(conf.task.kind)
    assert (served.status.state, kinds) == ("done", {"scout", "learn"})
    assert volunteer._redact(view)("401 for 'my-own-key'") == "401 for '<api_key>'"
    with pytest.raises(WorkError, match="api_key"):
        volunteer._admit(config(modules=["private_envs"]), lease.conf)


def test_a_boinc_task_holds_no_description_and_is_not_sent_if_it_needs_a_key():
    keyed = {"env_kwargs.size": 5, "env_kwargs.render_mode": "canary-1"}
    with open_project(CORRIDOR, {"description": "canary"}) as site:
        (task,) = site.volunteer().call()
        assert is_clean(task.download())
    with open_project("toy_envs:Configured", keyed, path="keyed") as site:
        client = site.volunteer()
        assert client.call() == []
        assert "which the server does not send" in client.told
        assert is_clean(client.told.encode())


def test_submit_says_what_hosts_lack_until_the_researcher_shares_it():
    settings = {"env_kwargs.label": "Level 12"}
    _, remarks = serving.submit([submission_for(ENV, settings)], Path("runs"))
    assert "The values of label were left out" in remarks[0]
    shared = submission_for(ENV, settings | {"share_arguments": ["label"]})
    assert serving.submit([shared], Path("runs"))[1] == []


@pytest.fixture
def dialled(monkeypatch):
    """The addresses that the test tried to reach. None is looked up or connected to."""
    tried = []

    def refuse(host, port, *others, **options):
        tried.append((host, port))
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    return tried


@pytest.mark.parametrize(
    "url",
    [
        "http://192.0.2.1:8765",
        "HTTP://server.invalid",
        "http://[2001:db8::1]",
        "http://localhost.invalid",
        "http://127.0.0.1.invalid",
    ],
)
def test_join_sends_its_token_in_the_clear_only_if_asked_to(url, dialled):
    with pytest.raises(kinlore.InputError, match="--allow-http"):
        config(url)
    assert not Path("work").exists()
    assert config(url, allow_http=True).url == url
    assert dialled == []


@pytest.mark.parametrize(
    "url", ["http://localhost:1", "http://127.0.0.2", "http://[::1]:1", "https://server.invalid"]
)
def test_loopback_and_https_need_no_asking(url, dialled):
    assert config(url).url == url


def test_a_token_for_loopback_does_not_go_through_a_proxy(dialled, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:2")
    with pytest.raises(Unreachable):
        RemoteCoordinator("http://127.0.0.1:1", "token", "me", 1).register(
            Profile(name="me", slots=1)
        )
    assert dialled == [("127.0.0.1", 1)]


def test_a_redirect_is_not_followed():
    app, asked = FastAPI(), []
    app.add_route("/api/workers/register", lambda _: RedirectResponse("/other"), ["POST"])
    app.add_route("/other", asked.append, ["POST"])
    with listen("127.0.0.1", 0) as listening, answering(app, listening):
        coordinator = RemoteCoordinator(url_of("127.0.0.1", listening), "token", "me", 1)
        with pytest.raises(Unreachable, match="307"):
            coordinator.register(Profile(name="me", slots=1))
        coordinator.close()
    assert asked == []

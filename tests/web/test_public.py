"""Plant a word in all that is private, and look for it in all that a stranger can ask for."""

import contextlib
import gzip
import itertools
import re

import httpx
import pytest
from fleet import Served
from support import CORRIDOR, USER_CODE, Bench, submission_for

from kinlore.config.fingerprint import File, Fingerprint
from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.reports.search.fields import TARGETS, target_named
from kinlore.coordinator.store import accounts
from kinlore.coordinator.store.schema import agents, attempts
from kinlore.coordinator.store.study import Study
from kinlore.units.protocol import Evidence, Failure, Sample
from kinlore.web.dashboard import replays, routes
from kinlore.web.server import answering, create_app, create_dashboard, listen

CANARY = "canary"
SETTINGS = {
    "env_kwargs.api_key": "canary-1",
    "env_kwargs.data": "/home/canary/prices.csv",
    "env_kwargs.label": "canary",
    "share_arguments": ["api_key", "data", "label", "Logged.database"],
    "wrappers": [{"private_envs.Logged": {"database": "postgres://canary"}}],
    "description": "For volunteers",
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Study 1 was submitted, and study 2 was not."""
    path = tmp_path_factory.mktemp(CANARY)
    served = Served("private_envs:Licensed-v0", SETTINGS, path)
    said = {"system": CANARY, "allowed_modules": ["private_envs", CANARY]}
    host = served.host("canary@example.org", **said)
    host.coordinator.register(host.profile.model_copy(update={"name": "canary-laptop"}))
    sizes = dict.fromkeys(("resident", "committed", "free_memory", "free_disk"), 2**30)
    record = Evidence(log="canary obs[::2, ::2]", samples=[Sample(seconds=1, **sizes)])
    served.failed = host.claim().attempt
    host.coordinator.fail(served.failed, Failure.of("out_of_memory", CANARY), record)
    served.run(host, until=lambda lease: served.rows(agents, name="g2-a0"))
    served.host("ada")
    served.token = served.write(lambda study: accounts.invite(study.connection, "ada", 0))

    def plant(study):
        study.notify("device", CANARY)
        study.update(error=CANARY, device=CANARY, versions={CANARY: CANARY})

    served.write(plant)
    served.public_attempts = len(served.rows(attempts))
    Bench(CORRIDOR, {"description": CANARY}, path, name=CANARY).run()
    served.write(
        lambda study: study.connection.execute(
            attempts.update()
            .where(attempts.c.id == served.public_attempts + 1)
            .values(state="failed", cause="diverged", message=CANARY)
        )
    )
    # Study 3 differs from study 1 in what is private, and its environment's file was edited.
    other = SETTINGS | {"env_kwargs.label": "canary-2", "learner.lr": 0.002}
    edited = Fingerprint(files={"private_envs.py": File(digest="0" * 64)})
    with served.workspace.database.writing() as connection:
        submission = submission_for("private_envs:Licensed-v0", other, "rival")
        rival, _ = submit_study(served.workspace, connection, submission, served=True)
        Study.by_id(served.workspace, connection, rival).update(fingerprint=edited.plain())
    return served


@pytest.fixture
def client(served, monkeypatch):
    monkeypatch.setattr(routes, "_BURST", 10**6)
    monkeypatch.setattr(replays.Replays, "_record", lambda self, options: (b"", CANARY))

    def open_one(app):
        listening = stack.enter_context(listen("127.0.0.1", 0))
        stack.enter_context(answering(app, listening))
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        return stack.enter_context(httpx.Client(base_url=url, timeout=None))

    with contextlib.ExitStack() as stack:
        yield open_one


def every_path(app, served):
    numbers = {1, 2, 3, served.failed, served.public_attempts + 1}
    for route in app.routes:
        if "GET" in route.methods and "replay.gif" not in route.path:
            yield from {re.sub(r"\{.*?}", str(number), route.path) for number in numbers}
    yield from (f"/search?in={among}" for among in TARGETS)
    for study, agent in itertools.product("12", ("founder", "g1-merged", "g2-a0")):
        yield from (f"{api}/studies/{study}/agents/{agent}" for api in ("", "/api"))
    yield from (f"/stats/{name}.gz" for name in ("user", "team", "host"))
    yield from ("/stats/user_deleted.gz", "/stats/host_deleted.gz", "/stats/tables.xml")
    yield from ("/server_status.php?xml=1", "/team_lookup.php?team_name=&format=xml")
    yield from ("/show_user.php?userid=1", "/show_user.php?userid=1&format=xml")
    yield "/studies/1/replay?agent=g1-a0"
    yield "/studies/1/replay?discovery=1"


def text_of(answer):
    is_packed = answer.content.startswith(b"\x1f\x8b")
    return gzip.decompress(answer.content).decode() if is_packed else answer.text


@pytest.mark.parametrize("make", [create_app, lambda w: create_dashboard(w, public=True)])
def test_no_route_shows_anything_private(served, client, make):
    http = client(app := make(served.workspace))
    answers = {path: http.get(path) for path in every_path(app, served)}
    answers["account"] = http.post("/account", data={"key": served.token})
    private = re.compile(
        f"{CANARY}|seeded|diverged|private_envs.py|{re.escape(str(USER_CODE))}", re.IGNORECASE
    )
    assert [path for path, answer in answers.items() if private.search(text_of(answer))] == []
    assert [path for path, answer in answers.items() if answer.status_code >= 500] == []
    assert "For volunteers" in answers["/studies/1"].text
    assert "out_of_memory" in answers[f"/attempts/{served.failed}"].text
    assert "learner.lr=0.002" in answers["/comparison.csv"].text
    assert "older environment" in answers["/studies/3"].text
    assert answers["/api/studies/1/agents/g2-a0"].json()["finders"][0]["host"] == "host 2"
    hosts = answers["/api/hosts"].json()["items"]
    assert [(host["name"], host["account"]) for host in hosts] == [
        ("host 3", "account 2"),
        ("host 2", "account 1"),
        ("host 1", None),
    ]


def test_a_study_that_was_not_submitted_looks_like_one_that_does_not_exist(served, client):
    http = client(create_app(served.workspace))
    paths = [f"/api/studies/N/{part}" for part in ("generations", "family", "finders")]
    for path in ["/api/studies/N", *paths, "/studies/N/replay.gif?agent=g1-a0"]:
        hidden, absent = (http.get(path.replace("N", number)) for number in "29")
        assert (hidden.status_code, hidden.text.replace("2", "9")) == (404, absent.text)
    assert http.get(f"/api/attempts/{served.public_attempts + 1}").status_code == 404
    assert http.get("/api/failures").json()["counted"] == 1


@pytest.mark.parametrize("among", TARGETS)
def test_no_query_tells_anything_of_what_is_hidden(served, client, among):
    http, target = client(create_app(served.workspace)), target_named(among, 0, [])
    fields = [n for n, f in (target.shown | target.hidden).items() if f.kind in ("text", "any")]
    fields += ["env_kwargs.api_key"]
    queries = [f'{field}:(canary* OR ["canar" TO "canas"])' for field in fields]
    for query in [*queries, "canary", "canery~", "study_id:2", "properties.title:canary"]:
        answer = http.get(f"/api/{among}", params={"q": query})
        assert answer.status_code == 400 or answer.json()["items"] == [], query
    for query in ("api_key=canary-1", "env_kwargs.api_key>c", "env_kwargs!=x", "log=canary"):
        assert http.get(f"/api/{among}", params={"q": query}).json()["items"] == [], query
    for field in ("env_kwargs.api_key", "wrappers", "log", "message", "system"):
        assert http.get(f"/api/{among}", params={"sort": field}).status_code == 400
    assert http.get(f"/api/{among}", params={"q": "id:*"}).json()["items"]


def test_only_the_operator_is_told_why_a_replay_failed(served, client):
    path = "/studies/1/replay.gif?discovery=1"
    assert "operator can see why" in client(create_app(served.workspace)).get(path).text
    assert CANARY in client(create_dashboard(served.workspace, public=False)).get(path).text


def test_the_operator_sees_everything_as_it_was_written(served, client):
    http = client(create_dashboard(served.workspace, public=False))
    assert http.get("/api/studies/1").json()["settings"]["env_kwargs.api_key"] == "canary-1"
    assert http.get("/api/studies/2").json()["name"] == CANARY
    labels = [group["label"] for group in http.get("/api/comparison").json()["items"]]
    assert "env_kwargs.label=canary-2, learner.lr=0.002" in labels
    page = http.get(f"/attempts/{served.failed}").text
    assert all(text in page for text in ("obs[::2, ::2]", "canary-laptop"))
    assert len(http.get("/api/attempts", params={"q": "log:canary"}).json()["items"]) == 1

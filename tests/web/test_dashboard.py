"""Every page, in a real browser."""

import contextlib
import io
import shutil
from dataclasses import replace

import httpx
import pytest
from fleet import Served
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support import CORRIDOR, application_for, start_cli

from kinlore.coordinator import accounts
from kinlore.coordinator.enrolment import enrol
from kinlore.units.protocol import Evidence, Failure, Sample
from kinlore.web.dashboard.privacy import for_anyone
from kinlore.web.server import answering, create_app, listen

HOSTILE = "<img src=x onerror=alert(1)>'); DROP TABLE hosts;--"
SETTINGS = {"env_steps": 12_000, "population.size": 3, "corpus.solved_seeds": 2}
PRIVATE = ["ada@example.org", "203.0.113.7", "2001:db8::7", "/home/ada", "Ada Byron"]
LOG = f'{HOSTILE}\nFile "/home/ada/maze.py"\nC:\\Users\\Ada Byron\\x.py 203.0.113.7 2001:db8::7'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def browsing(url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, trouble = browser.new_page(base_url=url), []
        page.on("console", lambda said: said.type == "error" and trouble.append(said.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("request", lambda sent: sent.url.startswith(url) or trouble.append(sent.url))
        expect.set_options(timeout=60_000)
        yield page
        assert trouble == []


def visit(page, path, charts=0):
    page.goto(path)
    expect(page.locator(".chart .main-svg:first-child")).to_have_count(charts)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    return page.locator("main").inner_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A served study in its second generation, whose host's texts are hostile or private."""
    served = Served(CORRIDOR, SETTINGS | {"description": HOSTILE}, tmp_path_factory.mktemp("site"))
    served.write(lambda study: study.update(name=f"<b>{HOSTILE}", tags=[HOSTILE]))
    host = served.host(PRIVATE[0])
    host.coordinator.register(host.profile.model_copy(update={"name": HOSTILE}))
    served.token = served.write(lambda study: accounts.invite(study.connection, PRIVATE[0], 0))
    gpu = {"gpu_used": 2**30, "gpu_free": 2**20, "gpu_percent": 90}
    sizes = dict.fromkeys(("resident", "committed", "free_memory", "free_disk"), 2**30)
    record = Evidence(
        exit_status=-9,
        log=f"{LOG} {served.token}",
        samples=[Sample(seconds=n, **sizes | gpu) for n in (1, 2)],
    )
    served.failed = host.claim().attempt
    host.coordinator.fail(served.failed, Failure.of("out_of_memory", LOG), record)
    served.run(host, until=lambda lease: lease.conf.generation == 2)
    with listen("127.0.0.1", 0) as listening, answering(create_app(served.workspace), listening):
        yield served, host, f"http://127.0.0.1:{listening.getsockname()[1]}/"


def test_every_page_of_a_study_as_it_runs_and_once_it_is_done(site):
    served, host, url = site
    charts = {"studies": 1, "studies/1": 5, "studies/1/corpus": 1, f"attempts/{served.failed}": 5}
    charts |= {"hosts": 0, "failures": 0, "search?in=attempts&q=onerror": 0, "search?q=drop": 0}
    with browsing(url) as page:
        for path, count in charts.items():
            assert HOSTILE in visit(page, path, count), path
        visit(page, "studies/1", 5)
        expect(page.locator("h1 .badge")).to_have_text("running")
        served.run(host)
        expect(page.locator("h1 .badge")).to_have_text("done")  # With no reload.
        assert page.evaluate("document.querySelector('.chart').data[0].x.length") == 3

        page.set_viewport_size({"width": 375, "height": 700})
        for path, count in charts.items():
            assert HOSTILE in visit(page, path, count), path
        visit(page, "studies", 1)
        expect(page.locator(".legendtext")).to_contain_text("<b><img src=x")
        for path, link in (("studies/1/corpus", "Replay"), ("studies/1", "Watch")):
            page.goto(path)
            page.get_by_role("link", name=link).first.click()
            source = page.locator("img.replay").evaluate("async i => (await i.decode(), i.src)")
            assert Image.open(io.BytesIO(httpx.get(source).content)).n_frames > 2

        page.get_by_label("Query").fill("origin:scout AND (")
        page.get_by_label("What to search").select_option("discoveries")
        page.get_by_role("button", name="Search").click()
        expect(page.get_by_role("alert")).to_contain_text("at character 19")
        assert "scout-" in visit(page, "search?in=discoveries&q=origin:scout")
        assert "g3-merged" in visit(page, "search?in=agents&q=merged")
        page.goto("account")
        page.get_by_label("Account key").fill(served.token)
        page.get_by_role("button", name="Sign in with the key").click()
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_role("status")).to_contain_text("Saved")
        page.goto("")
        expect(page.locator("h1")).to_contain_text("Lend your computer")


def test_an_empty_workspace_has_every_page_and_shows_its_first_study_unasked():
    process = start_cli("dashboard", "--port", 0)
    try:
        url = process.stdout.readline().split()[-1] + "/"
        with browsing(url) as page:
            texts = {"hosts": "No host", "failures": "No attempt has failed"}
            for path, text in (
                texts | {"search?q=a": "Nothing matches", "": "No study yet"}
            ).items():
                assert text in visit(page, path)
            Served(CORRIDOR)
            page.get_by_role("link", name="study", exact=True).click()
            expect(page.locator("main")).to_contain_text("once a generation has closed")
            assert "Nothing has been found" in visit(page, "studies/1/corpus")
        assert httpx.get(f"{url}studies", headers={"host": "example.org"}).status_code == 403
        assert httpx.post(f"{url}studies").status_code == 405
    finally:
        process.terminate()
        process.communicate()


def test_a_public_server_shows_nothing_private_and_its_search_gives_nothing_away(site):
    served, _, url = site
    shared = ["studies", "studies/1", "hosts", "failures", f"attempts/{served.failed}"]
    own = ["agents", "discoveries", "attempts", "comparison", "capacity", "credit"]
    own += [f"studies/1/{part}" for part in ("generations", "family", "finders")]
    with httpx.Client(base_url=url) as http:
        answers = [http.get(path) for path in [*shared, *(f"api/{path}" for path in shared + own)]]
        assert {answer.status_code for answer in answers} == {200}
        everything = "".join(answer.text for answer in answers)
        secrets = [
            *PRIVATE,
            served.token,
            str(served.workspace.path),
            "seeded",
        ]
        assert [secret for secret in secrets if secret in everything] == []
        assert "[path]/maze.py" in everything
        for query, count in (("log:maze", 1), ("log:byron", 0), ("account:ada*", 0)):
            assert len(http.get("api/attempts", params={"q": query}).json()["items"]) == count
        wrong = {
            "api/studies/9": 404,
            "studies/9": 404,
            "api/hosts?page=x": 400,
            "api/hosts?q=(": 400,
        }
        wrong |= {"studies/1/replay.gif?agent=--help": 404, "static/..%2Fserver.py": 404}
        assert {path: http.get(path).status_code for path in wrong} == wrong


def test_a_list_is_paged_without_gaps():
    served, application = Served(), application_for(CORRIDOR)
    with served.workspace.database.writing() as connection:
        for number in range(60):
            enrol(served.workspace, connection, replace(application, name=f"s{number}"))
    with listen("127.0.0.1", 0) as listening, answering(create_app(served.workspace), listening):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/api/studies?page="
        pages = [httpx.get(f"{url}{number}").json() for number in (1, 2)]
    assert [page["has_next"] for page in pages] == [True, False]
    assert [item["id"] for page in pages for item in page["items"]] == list(range(61, 0, -1))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("kinlore unit run /srv/ada lab/runs/units/learn-3", "kinlore unit run [path]/learn-3"),
        ("in /home/ada", "in [path]"),
        (r"'C:\\Users\\ada\\env.py'", "'[path]/env.py'"),
        ("~/secret/x.py and \\\\server\\share\\y", "[path]/x.py and [path]/y"),
        ("ip-10-0-3-17, [::1]:80", "ip-[address], [[address]]:80"),
        ("ALE/Pong-v5 at 12:30:01, torch 2.13.0, 3/4, at::native::add", None),
        ("MiniGrid-Empty-5x5-v0 from 2026-03-01, in <folder>/maze/env.py", None),
    ],
)
def test_what_is_private_in_a_text(text, shown):
    assert for_anyone(text) == (shown or text)

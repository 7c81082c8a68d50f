"""Every page, in a real browser."""

import io
from dataclasses import replace

import httpx
import pytest
from browser import PATIENCE_MS, browsing, get, hosting, visit
from fleet import Served
from PIL import Image
from playwright.sync_api import expect
from support import CORRIDOR, start_cli, submission_for

from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.store import accounts
from kinlore.units.protocol import Evidence, Failure, Sample
from kinlore.web.dashboard import reader, replays
from kinlore.web.server import create_app, create_dashboard

HOSTILE = "<img src=x onerror=alert(1)>'); DROP TABLE hosts;--"
SETTINGS = {"env_steps": 12_000, "population.size": 3, "corpus.solved_seeds": 2}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A served study in its second generation, whose host's texts are hostile."""
    served = Served(CORRIDOR, SETTINGS | {"description": HOSTILE}, tmp_path_factory.mktemp("site"))
    served.write(lambda study: study.update(name=f"<b>{HOSTILE}", tags=[HOSTILE]))
    host = served.host("ada")
    host.coordinator.register(host.profile.model_copy(update={"name": HOSTILE}))
    served.token = served.write(lambda study: accounts.invite(study.connection, "ada", 0))
    gpu = {"gpu_used": 2**30, "gpu_free": 2**20, "gpu_percent": 90}
    sizes = dict.fromkeys(("resident", "committed", "free_memory", "free_disk"), 2**30)
    record = Evidence(
        exit_status=-9,
        log=HOSTILE,
        samples=[Sample(seconds=n, **sizes | gpu) for n in (1, 2)],
    )
    served.failed = host.claim().attempt
    host.coordinator.fail(served.failed, Failure.of("out_of_memory", HOSTILE), record)
    served.run(host, until=lambda lease: lease.conf.generation == 2)
    own = create_dashboard(served.workspace, public=False)
    with hosting(own) as url, hosting(create_app(served.workspace)) as public_url:
        yield served, host, url, public_url


def test_every_page_of_a_study_as_it_runs_and_once_it_is_done(site, monkeypatch):
    monkeypatch.setattr(replays, "_MOST_SECONDS", PATIENCE_MS / 1000)
    monkeypatch.setattr(reader, "_SEARCH_SECONDS", PATIENCE_MS / 1000)
    served, host, url, _ = site
    charts = {"studies": 1, "studies/1": 4, "studies/1/corpus": 1, f"attempts/{served.failed}": 5}
    charts |= {"hosts": 0, "failures": 0, "search?in=attempts&q=onerror": 0, "search?q=drop": 0}
    charts |= {"studies/1/agents/g1-a0": 0}
    with browsing(url) as page:
        for path, count in charts.items():
            assert HOSTILE in visit(page, path, count), path
        visit(page, "studies/1", 4)
        expect(page.locator("h1 .badge")).to_have_text("running")
        served.run(host)
        expect(page.locator("h1 .badge")).to_have_text("done")  # With no reload.
        page.wait_for_function("() => document.querySelector('.chart').data?.[0].x.length > 1")

        page.set_viewport_size({"width": 375, "height": 700})
        for path, count in charts.items():
            assert HOSTILE in visit(page, path, count), path
        visit(page, "studies", 1)
        expect(page.locator(".legendtext")).to_contain_text("<b><img src=x")
        for path, link in (("studies/1/corpus", "Replay"), ("studies/1", "Watch")):
            page.goto(path)
            page.get_by_role("link", name=link).first.click()
            source = page.locator("img.replay").evaluate("async i => (await i.decode(), i.src)")
            assert Image.open(io.BytesIO(get(source).content)).n_frames > 2

        page.get_by_label("Query").fill("origin:scout AND (")
        page.get_by_label("What to search").select_option("discoveries")
        page.get_by_role("button", name="Search").click()
        expect(page.get_by_role("alert")).to_contain_text("at character 19")
        assert "scout-" in visit(page, "search?in=discoveries&q=origin:scout")
        assert "g3-merged" in visit(page, "search?in=agents&q=merged")


def test_the_public_pages_and_a_volunteers_account(site):
    served, _, _, url = site
    with browsing(url) as page:
        for path, count in {"studies": 1, "studies/1": 4, f"attempts/{served.failed}": 5}.items():
            assert HOSTILE in visit(page, path, count), path
        assert "host 2" in visit(page, "hosts")
        page.goto("account")
        page.get_by_label("Account key").fill(served.token)
        page.get_by_role("button", name="Sign in with the key").click()
        page.get_by_role("button", name="Save the choice of work").click()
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
        assert get(f"{url}studies", headers={"host": "example.org"}).status_code == 403
        assert httpx.post(f"{url}studies", timeout=None).status_code == 405
    finally:
        process.terminate()
        process.communicate()


def test_a_wrong_address_is_refused(site):
    with httpx.Client(base_url=site[2], timeout=None) as http:
        wrong = {
            "api/studies/9": 404,
            "studies/9": 404,
            "api/hosts?page=x": 400,
            "api/hosts?q=(": 400,
        }
        wrong |= {"studies/x": 404, "studies/1/agents/g9": 404, "api/credit?sort=x": 400}
        wrong |= {"studies?against=x": 400, "comparison.csv?q=(": 400}
        wrong |= {"studies/1/replay.gif?agent=--help": 404, "static/..%2Fserver.py": 404}
        assert {path: http.get(path).status_code for path in wrong} == wrong


def test_a_list_is_paged_without_gaps():
    served, submission = Served(), submission_for(CORRIDOR)
    with served.workspace.database.writing() as connection:
        for number in range(60):
            named = replace(submission, name=f"s{number}")
            submit_study(served.workspace, connection, named, served=True)
    with hosting(create_app(served.workspace)) as url:
        pages = [get(f"{url}api/studies?page={number}").json() for number in (1, 2)]
    assert [page["has_next"] for page in pages] == [True, False]
    assert [page["total"] for page in pages] == [61, 61]
    assert [item["id"] for page in pages for item in page["items"]] == list(range(61, 0, -1))

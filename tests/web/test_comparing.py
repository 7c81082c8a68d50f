"""Comparing groups, explaining a winner, and what a page keeps as it refreshes, in a browser."""

import csv
import re
import threading

import pytest
from browser import browsing, get, hosting, visit
from playwright.sync_api import expect
from support import CORRIDOR, Bench
from sweep import copy_study

from kinlore.coordinator.store.maintenance import delete_study, drop_unused_blobs
from kinlore.coordinator.store.schema import discoveries, generations, studies
from kinlore.coordinator.store.study import Study
from kinlore.web.dashboard import groups, replays
from kinlore.web.server import create_dashboard

SETTINGS = {"env_steps": 12_000, "population.generations": 6, "corpus.solved_seeds": 2}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
RATES = "studies?q=fast+slow"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    bench = Bench(CORRIDOR, SETTINGS, tmp_path_factory.mktemp("sweep"))
    bench.run()
    drop_unused_blobs(bench.workspace, bench.id)
    for seed in (1, 2):
        copy_study(bench.workspace, f"slow-s{seed}", seed, {"learner.lr": 1e-4}, 10 + seed)
    for seed in (1, 2):
        copy_study(
            bench.workspace, f"fast-s{seed}", seed, {"learner.lr": 3e-3}, 20 + seed, success=0.998
        )
    copy_study(bench.workspace, "fast-s3", 3, {"learner.lr": 3e-3}, 30, generation=2)
    with hosting(create_dashboard(bench.workspace, public=False)) as url:
        yield bench, url


@pytest.fixture(scope="module")
def page(site):
    with browsing(site[1], allowed="404", **PHONE) as page:
        yield page


def colours(url, query=""):
    return {g["name"]: g["style"] for g in get(f"{url}api/comparison?{query}").json()["items"]}


def test_the_studies_page_says_which_rate_won(site, page):
    text = visit(page, RATES, 1)
    assert (
        "learner.lr=0.003 has the best mean return, 21.5, and leads learner.lr=0.0001 by 10" in text
    )
    assert "3 (1 running)" in text and "99.8%" in text
    expect(page.locator(".legendtext")).to_have_text(["learner.lr=0.003", "learner.lr=0.0001"])
    assert "seed 3, running" in page.evaluate(
        "document.querySelector('.chart').data.map(t => t.name)"
    )
    table = page.locator("table").first
    table.get_by_role("link", name="learner.lr").click()
    expect(table.locator("td:first-child")).to_have_text(["0.0001", "0.003"])
    page.get_by_label("Plot").select_option(label="length")
    expect(page.locator(".ytitle")).to_have_text("length")
    page.get_by_label("against").select_option(label="seconds")
    expect(page.locator(".xtitle")).to_have_text("seconds")
    address = page.get_by_role("link", name="Table as CSV").evaluate("link => link.href")
    rows = list(csv.DictReader(get(address).text.splitlines()))
    assert [(row["learner.lr"], row["final return"], row["gap"]) for row in rows] == [
        ("0.0001", "11.5", "-10.0"),
        ("0.003", "21.5", ""),
    ]


def test_of_two_settings_that_tie_the_one_that_got_there_first_is_named(site):
    bench, url = site
    early, _ = (
        copy_study(bench.workspace, f"tied-{n}", 1, {"learner.lr": n}, 5) for n in (0.1, 0.2)
    )
    with bench.workspace.database.writing() as connection:
        connection.execute(
            generations.update()
            .filter_by(study_id=early)
            .where(generations.c.number > 2)
            .values(scalars={"best/return": 5})
        )
    text = get(f"{url}studies?q=tied").text
    assert "learner.lr=0.1 got there first" in text and text.count(">best<") == 2
    for name in ("tied-0.1", "tied-0.2"):
        delete_study(bench.workspace, name)


def test_a_group_keeps_its_colour_and_is_never_split_between_pages(site, monkeypatch):
    bench, url = site
    before = colours(url)
    assert len(set(before.values())) == 3
    copy_study(bench.workspace, "new", 1, {"learner.lr": 0.5}, 99)
    assert colours(url, "sort=-name").items() > before.items()
    assert colours(url, "q=fast AND seed>1") == {"fast": before["fast"]}
    monkeypatch.setattr(groups, "STUDIES_ON_A_PAGE", 2)
    pages = [get(f"{url}api/comparison?page={n}").json()["items"] for n in (1, 2)]
    assert [[len(group["studies"]) for group in items] for items in pages] == [[1, 3], [2]]


def test_a_winner_is_explained_after_its_files_and_discoveries_are_gone(site, page):
    bench, url = site
    given = next(task.agents[0] for task in bench.tasks("learn")[::-1] if task.agents[0].corpus)
    address = f"{url}api/studies/1/agents/{given.name}"
    finders = get(address).json()["finders"]
    assert {("scout", "local")} <= {(each["origin"], each["host"]) for each in finders}
    with bench.workspace.database.writing() as connection:
        connection.execute(discoveries.delete().where(discoveries.c.id > 2))
    assert get(address).json()["finders"] == finders
    assert sum(each["discoveries"] for each in finders) == get(address).json()["imitated"]

    best = bench.status.best
    visit(page, "studies/1", 4)
    expect(page.locator("#tree .marked")).to_have_count(1 + len(best.parents))
    page.locator("#tree a", has_text="best").locator("path").tap()
    expect(page.locator("#parents td:first-child")).to_have_text(list(best.parents))
    expect(page.locator("#finders")).to_contain_text("scout-")
    mutant = next(a for a in get(f"{url}api/studies/1/family").json()["items"] if a["mutations"])
    text = visit(page, f"studies/1/agents/{mutant['name']}")
    assert "lr {:g} → {:g}".format(*mutant["mutations"]["lr"]) in text
    assert "cannot be watched" in text and "Watch it" not in text


def test_on_a_phone_a_swipe_over_a_chart_scrolls_and_the_tree_opens_at_its_newest(page):
    visit(page, "studies/1", 4)
    newest, frame = (page.locator(part).last.bounding_box() for part in ("#tree path", "#tree"))
    assert page.locator("#tree").evaluate("tree => tree.scrollWidth > tree.clientWidth")
    assert frame["x"] < newest["x"] < frame["x"] + frame["width"]
    chart, touch = page.locator(".chart").first, page.context.new_cdp_session(page)
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    before = page.evaluate("scrollY")
    for kind, y in [("touchStart", 400), *(("touchMove", y) for y in range(390, 290, -10))]:
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {before} + 30")


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_the_best_agents_stand_out_the_most(page, theme):
    page.emulate_media(color_scheme=theme)
    visit(page, "studies/2", 4)
    worst, best = (
        float(re.findall(r"[0-9.]+", fill)[0])  # Its lightness.
        for merit in ("0%", "100%")
        for fill in [
            page.locator(f"#tree path[style='--merit: {merit}']").first.evaluate(
                "path => getComputedStyle(path).fill"
            )
        ]
    )
    assert (best - worst if theme == "dark" else worst - best) > 0.4


def test_a_refresh_keeps_the_readers_place_and_tells_of_a_deletion(site, page):
    bench, _ = site
    study = copy_study(bench.workspace, "doomed", 9, {}, 1, success=0.998)
    assert "99.8%" in visit(page, f"studies/{study}", 4)
    table = page.locator("#mutations .scroll")
    table.evaluate("table => table.scrollLeft = 90")
    page.get_by_text("Settings").click()
    with bench.workspace.database.writing() as connection:
        Study.by_id(bench.workspace, connection, study).notify("news", "Something happened.")
        connection.execute(studies.update().filter_by(id=study).values(outdated=True, generation=5))
    expect(page.locator(".note")).to_contain_text(["older environment", "Something happened."])
    assert table.evaluate("table => table.scrollLeft") == 90
    expect(page.locator("#settings dl")).to_be_visible()
    delete_study(bench.workspace, "doomed")
    expect(page.locator("main")).to_contain_text(f"There is no study {study}")
    assert page.locator("body").get_attribute("data-trouble") == ""
    assert page.goto("no/such/page").headers["content-type"].startswith("text/html")


def test_replays_show_progress_and_wait_their_turn(site, page, monkeypatch):
    may_end, made = threading.Event(), []

    def record(self, options):
        may_end.wait(600)
        made.append(options[-1])
        return (b"", "It cannot draw.") if made[1:] else (b"GIF89a", "")

    monkeypatch.setattr(replays.Replays, "_record", record)
    for _ in range(2):
        assert "Recording" in visit(page, "studies/1/replay?discovery=1")
    assert "Waiting for 1 other replay" in visit(page, "studies/1/replay?discovery=2")
    may_end.set()
    expect(page.get_by_role("alert")).to_contain_text("It cannot draw.")
    assert get(f"{site[1]}studies/1/replay.gif?discovery=1").content == b"GIF89a"
    assert made == ["--discovery=1", "--discovery=2"]

"""The manual's examples run, and its links and file names lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from kinlore.api.training import apply
from kinlore.config.request import read_request

PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def anchors(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    titles = re.findall(r"(?m)^#+ (.*)", text)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_source_files_exist(page):
    folders = ("src", "tests", "benchmarks", "examples", "scripts")
    files = [file.as_posix() for folder in folders for file in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"[` ](\w+/[\w/]+\.py)\b", page.read_text())
    assert [name for name in named if not any(f.endswith(f"/{name}") for f in files)] == []


def test_the_python_examples():
    recording, training = blocks("docs/commands.md", "python")[:2]
    # The README's trains for the default budget, which only its first line would show.
    readme = blocks("README.md", "python")[0].replace('kinlore.train("CartPole-v1")\n', "")
    script = "\n".join([recording, training.replace("200_000", "4000"), readme, "print(action)"])
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(printed[0]) > 8
    assert printed[1] in ("0", "1")
    (study,) = apply(read_request("CartPole-v1"), None, demonstrations=Path("shown.jsonl"))
    assert [discovery.seed for discovery in study.demonstrations] == [0, 1, 2, 3, 4]

"""The tutorial, run as it is written."""

import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

from PIL import Image
from support import ROOT, cli, cli_json


def python(*words):
    return subprocess.check_output([sys.executable, *words], text=True)


def test_the_tutorial():
    text = (ROOT / "docs" / "tutorial.md").read_text()
    for name, content in re.findall(r"(?s)Save as `(\S+)`:\n\n```\w+\n(.*?)```", text):
        Path(name).write_text(content)
    printed = {}
    for line in "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).splitlines():
        program, *words = shlex.split(line)
        printed[words[0]] = cli(*words).stdout if program == "kinlore" else python(*words)

    assert re.search(r"population +courier:make +3 .*\[.*, .*\]", printed["results"])
    assert "torch 2." in printed["results"]
    assert "mean moves" in printed["evaluate"]
    for group in cli_json("results")["groups"]:
        assert [study["seed"] for study in group["studies"]] == [1, 2, 3]
        assert group["scores"]["success"]["mean"] > 0.95
    rows = list(csv.DictReader(Path("results.csv").read_text().splitlines()))
    assert len({row["study"] for row in rows if row["study"]}) == 6
    assert len(Image.open("curves.png").getcolors(10**6)) > 100

    assert "'is_success': True" in printed["play.py"]
    from_file = '"agent.safetensors", allow=["courier"]'
    from_workspace = Path("play.py").read_text().replace(from_file, '"runs", study="population-s1"')
    assert python("-c", from_workspace) == printed["play.py"]

"""The frozen app, built by an installed wheel, under the unmodified client.

To try a change to the server alone, set KINLORE_TEST_APP to what `boinc bundle --include toy_envs
-o FILE` wrote in a workspace with no key.
"""

import json
import os
import re
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from installing import install, run, wheel
from isolation import run_isolated
from support import cli_json

from kinlore.web.boinc.hosts import TASK_DISK

pytestmark = pytest.mark.bundle

KINDS = ("scout", "learn", "edit")


def test_a_stock_client_attaches_works_survives_and_earns_credit():
    install(wheel)
    run("env/bin/kinlore", "boinc", "keygen")
    built = os.environ.get("KINLORE_TEST_APP")
    run(
        "env/bin/kinlore",
        "boinc",
        *(["add", built] if built else ["bundle", "--include", "toy_envs"]),
    )
    (launcher,) = Path("runs/boinc/apps").glob("*launcher*")
    assert launcher.stat().st_size < TASK_DISK / 3  # It unpacks itself in every slot.
    (archive,) = Path("runs/boinc/apps").glob("*archive*")
    with zipfile.ZipFile(archive) as contents:
        held = {name.split("/")[1] for name in contents.namelist() if "/" in name}
    assert not held & {"torch", "llvmlite", "pygame", "matplotlib", "imageio_ffmpeg"}
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o755)
        script = Path(__file__).with_name("with_client.py")
        log = run_isolated(script, Path(sys.prefix, "boinc"), home, seconds=1500).stdout

    with closing(sqlite3.connect("runs/kinlore.db")) as connection:
        lent = connection.execute(
            "SELECT name, kind, attempts.state, credit, record FROM attempts "
            "JOIN units ON units.id = unit_id JOIN studies ON studies.id = study_id "
            "LEFT JOIN evidence ON attempt_id = attempts.id WHERE shared"
        ).fetchall()
    assert {row[1:3] for row in lent} == {(kind, "done") for kind in KINDS}, log
    problems = cli_json("status", "--study", "rna")["problems"]
    assert problems["solved"] == problems["total"]
    resumed = [json.loads(row[4])["log"] for row in lent if row[0] == "slow"]
    assert ["Resumed from a checkpoint" in each for each in resumed] == [True, True], log
    quick, slow = (cli_json("status", "--study", name) for name in ("quick", "slow"))
    assert (quick["generation"], slow["generation"], slow["env_steps"]) == (1, 2, 19_200)
    assert quick["corpus"]["discoveries"]
    shown = re.search(r"user_total_credit: ([\d.]+)", Path("projects.txt").read_text())[1]
    assert float(shown) == pytest.approx(sum(row[3] for row in lent)) and float(shown) > 0
    (user,), state = ElementTree.parse("user.xml").getroot(), Path("client_state.xml").read_text()
    assert (user.findtext("name"), user.findtext("teamid")) == ("Countess", "1")
    assert float(user.findtext("total_credit")) == pytest.approx(float(shown))
    assert f"<external_cpid>{user.findtext('cpid')}<" in state and "<team_name>Analysts<" in state
    assert "Traceback" not in log

"""Design studies on a lent computer and through BOINC, and with solutions from elsewhere."""

import json
import socket
import subprocess
import time
from pathlib import Path

import RNA
from boinc_project import open_project
from support import KINLORE, Bench, cli_json, status_of, wait_until

from kinlore.api.design_files import export_best
from kinlore.config.design import RNA_DESIGN

HAIRPIN = "..((((..((((....))))..)))).."


def best_rows(workspace="runs"):
    export_best(Path(workspace), None, Path("best.jsonl"))
    return [json.loads(line) for line in Path("best.jsonl").read_text().splitlines()]


def test_a_lent_computer_designs_rna_with_no_permission_and_no_file():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    Path("targets.fa").write_text(f">mine\n{HAIRPIN}\n")
    cli_json("submit", "rna", "--set", "env_kwargs.targets=targets.fa")
    Path("targets.fa").unlink()
    token = cli_json("invite", "ann")["token"]
    commands = (
        ["serve", "--port", port, "--workers=0"],
        ["join", f"http://127.0.0.1:{port}", "--token", token, "--dir=ann", "--cpus=1"],
    )
    processes = [subprocess.Popen([*KINLORE, *words]) for words in commands]
    try:
        wait_until(lambda: time.sleep(0.3) or status_of().state != "running")
    finally:
        for process in processes:
            process.kill()
            process.wait()
    (row,) = best_rows()
    assert (row["name"], row["account"], RNA.fold(row["solution"])[0]) == ("mine", "ann", HAIRPIN)


def test_a_boinc_volunteer_is_credited_and_named_once_a_design_is_replayed():
    settings = {"objective": "discovery", "env_kwargs.targets": [HAIRPIN]}
    with open_project(RNA_DESIGN, settings) as site:
        volunteer = site.volunteer("ada")
        volunteer.earn()
        assert site.served.status.problems.solved == 0
        site.served.server.work()
        assert not volunteer.call()
        assert volunteer.credit > 0
    (row,) = best_rows()
    assert (row["account"], RNA.fold(row["solution"])[0]) == ("ada", HAIRPIN)


def test_an_imported_solution_becomes_the_best_and_a_false_one_does_not():
    settings = {"objective": "discovery", "env_steps": 10, "problems": 2}
    Bench("design_envs:Code", settings | {"env_steps": 20_000}, "known").run()
    first, second = best_rows("known")
    second["actions"][0] = second["actions"][0] % 4 + 1
    Path("given.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    Bench("design_envs:Code", settings).run()
    report = cli_json("corpus", "import", "given.jsonl", code=0)
    assert (report["accepted"], [each["line"] for each in report["rejected"]]) == (1, [2])
    assert status_of().problems.plain() == {"total": 2, "solved": 1}
    assert best_rows()[0]["solution"] == first["solution"]

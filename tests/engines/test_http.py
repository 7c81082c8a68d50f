"""A server and lent computers as real processes, which get killed."""

import contextlib
import json
import shutil
import signal
import socket
import sqlite3
import subprocess
from pathlib import Path

import psutil
import pytest
from support import KINLORE, TINY, cli, cli_json, sets, status_of, wait_for_generation, wait_until

STUDY = {"population.generations": 8000, "population.eval_episodes": 8}


@pytest.fixture
def start():
    processes = []

    def start_one(log, *words):
        with Path(log).open("a") as file:
            processes.append(
                subprocess.Popen([*KINLORE, *map(str, words)], stdout=file, stderr=file)
            )
        return processes[-1]

    yield start_one
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def sql(statement):
    with contextlib.closing(sqlite3.connect("runs/kinlore.db")) as connection:
        return connection.execute(statement).fetchall()


def test_a_study_learns_while_workers_and_the_server_are_killed(start, port):
    tokens = {name: cli_json("invite", name)["token"] for name in ("ann", "bo")}

    def serve():
        return start("server.txt", "serve", "--port", port, "--workers", 0)

    def join(name):
        url = f"http://127.0.0.1:{port}"
        return start(
            f"{name}.txt", "join", url, "--token", tokens[name], "--dir", name, "--cpus", 1
        )

    def submit(steps):
        return cli_json(
            "submit", "CartPole-v1", "--name", "pole", *sets(STUDY | {"env_steps": steps})
        )

    # Each host is alone for a while, and the budget is cut only at the end, so none can miss out.
    server, first = serve(), join("ann")
    assert submit(90_000_000)["served"]
    wait_for_generation(1)
    family = psutil.Process(first.pid).children(recursive=True)
    assert {process.nice() for process in [psutil.Process(first.pid), *family]} == {10}
    first.kill()
    first.wait()
    second = join("bo")
    wait_until(lambda: "accepted" in Path("bo.txt").read_text())
    first = join("ann")
    wait_for_generation(status_of().generation + 2)
    accepted = sql("SELECT id, credit FROM attempts WHERE state = 'done'")
    server.kill()
    server.wait()
    server = serve()
    wait_for_generation(status_of().generation + 2)
    second.kill()  # For good.
    cli("pause")
    budget = status_of().env_steps + 45_000
    submit(budget)
    wait_until(lambda: status_of().state != "running")

    status, fleet = cli_json("status"), cli_json("hosts", "list")
    assert (status["state"], status["best"]["mean_return"] > 100) == ("done", True), status
    assert status["corpus"]["discoveries"] and status["env_steps"] == pytest.approx(budget, abs=64)
    assert set(accepted) <= set(sql("SELECT id, credit FROM attempts WHERE state = 'done'"))
    [(steps, credit)] = sql("SELECT sum(env_steps), sum(credit) FROM attempts WHERE state = 'done'")
    assert steps == status["env_steps"] + status["late_steps"]
    assert sum(account["credit"] for account in fleet["accounts"]) == pytest.approx(
        credit, abs=0.01
    )
    lent = [host for host in fleet["hosts"] if host["account"]]
    assert [(host["done"] > 0, host["failed"]) for host in lent] == [(True, 0)] * 2
    assert not any(process.is_running() and process.status() != "zombie" for process in family)
    for process in (first, server):
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
    assert "accepted" in Path("ann.txt").read_text()
    assert "Traceback" not in "".join(file.read_text() for file in Path().glob("*.txt"))


def test_an_owners_module_runs_only_when_allowed_and_their_paths_stay_home(start, port):
    token, url = cli("invite", "ann").stdout.strip(), f"http://127.0.0.1:{port}"
    settings = TINY | {"corpus.scout_share": 1, "env_kwargs.fault": "raise"}
    start("server.txt", "serve", "--port", port, "--workers", 0)
    start("wary.txt", "join", url, "--token", token, "--dir", "wary")
    cli(
        "submit",
        "toy_envs:Faulty-v0",
        *sets(settings | {"env_kwargs.trigger": "broken", "share_arguments": ["fault", "trigger"]}),
    )
    wait_until(lambda: "--allow-env 'toy_envs'" in Path("wary.txt").read_text())
    assert "None fits" in cli("status").stdout
    shutil.copytree("wary", "clone")
    start("clone.txt", "join", url, "--token", token, "--dir", "clone")
    wait_until(lambda: "has taken a new identity" in Path("wary.txt").read_text())
    assert Path("wary/identity").read_text() != Path("clone/identity").read_text()
    assert "Two workers used the identity" in Path("server.txt").read_text()
    assert (
        "Another worker is using"
        in cli("join", url, "--token", token, "--dir", "wary", code=2).stderr
    )
    Path("broken").touch()
    start("bold.txt", "join", url, "--token", token, "--dir", "bold", "--allow-env", "toy_envs")
    wait_until(lambda: sql("SELECT 1 FROM attempts WHERE state = 'failed'"))
    found = cli_json("explain")
    assert (found["cause"], '"<folder>/toy_envs.py"' in found["evidence"]) == ("env_error", True)
    assert str(Path.cwd()) not in json.dumps(found)
    assert cli_json("pause")["state"] == "paused"
    cli("hosts", "ban", "ann", "--reason", "A test.")
    wait_until(lambda: "banned this account. A test." in Path("wary.txt").read_text())
    cli("invite", "ann", "--revoke")
    assert (
        "unknown or revoked" in cli("join", url, "--token", token, "--dir", "late", code=2).stderr
    )

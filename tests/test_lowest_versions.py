"""One short pass through everything that leans on a dependency."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml
from support import KINLORE, TINY, cli, cli_json, sets, status_of, wait_until

pytestmark = pytest.mark.lowest

SHORT = TINY | {"env_steps": 1500, "population.generations": 2, "max_episode_steps": 50}


@contextmanager
def running(*words):
    with subprocess.Popen([*KINLORE, *map(str, words)]) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_study_trains_and_is_exported_and_drawn():
    study = {"env": "MiniGrid-Empty-5x5-v0", "description": "Un café, s'il vous plaît."} | SHORT
    Path("study.yaml").write_text(yaml.safe_dump(study, allow_unicode=True), "cp1252")
    assert cli_json("train", "study.yaml", "--workers", 1)["state"] == "done"
    assert list(Path("runs").rglob("events.out.tfevents.*"))
    cli("export", "agent.safetensors")
    cli("watch", "--episodes", 1, "-o", "agent.gif")
    cli("results", "--plot", "curve.png")
    assert Path("agent.gif").read_bytes()[:3] == b"GIF"
    assert Path("curve.png").read_bytes()[1:4] == b"PNG"
    assert "train" in cli("--help").stdout


def test_an_atari_game_trains():
    settings = SHORT | {"env_steps": 128, "population.generations": 1, "plain_ppo": True}
    settings |= {"max_episode_steps": 10, "population.size": 1}
    assert cli_json("train", "ALE/Pong-v5", *sets(settings), "--workers", 1)["state"] == "done"


def test_a_study_is_served_and_browsed_and_a_download_resumes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, token = f"http://127.0.0.1:{port}", cli_json("invite", "ann")["token"]
    cli("submit", "CartPole-v1", *sets(SHORT))
    with ExitStack() as stack:
        processes = [
            stack.enter_context(running(*words))
            for words in (
                ("serve", "--port", port, "--workers", 0),
                ("join", url, "--token", token, "--dir", "ann", "--cpus", 1),
            )
        ]
        http = stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))

        def has_ended():
            assert [process.poll() for process in processes] == [None, None]
            with suppress(httpx.ConnectError):
                return status_of().state != "running" and http.get("/")

        wait_until(has_ended, seconds=600)
        assert status_of().state == "done"
        assert "CartPole-v1" in http.get("/studies", params={"q": "seed:0"}).text
        whole = http.get("/static/plotly.min.js").content
        rest = http.get("/static/plotly.min.js", headers={"range": "bytes=100-"})
        assert (rest.status_code, rest.content) == (206, whole[100:])

"""Connections that say nothing, or too little, neither end a server nor keep its hosts out."""

import contextlib
import re
import socket
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
from fastapi import FastAPI, Response
from support import KINLORE, TINY, cli, sets, status_of, wait_until

from kinlore.base.platform import open_files
from kinlore.web import connections
from kinlore.web.server import answering, listen

STALLED = b"POST /boinc/scheduler HTTP/1.1\r\nhost: x\r\ncontent-length: 99\r\n\r\n<"


def test_a_server_limited_to_1024_files_trains_and_answers_beside_1200_silent_connections():
    assert open_files.raise_limit() > 3700
    limited = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", *KINLORE]
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(Path("log").open("w"))
        command = [*limited, "serve", "--port", "0", "--workers", "1"]
        server = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(server.kill)
        port = wait_until(lambda: re.search(r"127\.0\.0\.1:(\d+)", Path("log").read_text()))[1]
        for said in (STALLED, b"GET /hea", b""):
            for _ in range(1200):
                stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(said)
            answer = httpx.get(f"http://127.0.0.1:{port}/healthz", timeout=120, trust_env=False)
            assert answer.status_code == 200 and psutil.Process(server.pid).num_fds() < 512
        cli("submit", "CartPole-v1", *sets(TINY | {"corpus.scout_share": 1}))
        wait_until(lambda: status_of().state != "running")
        assert (status_of().state, server.poll()) == ("done", None)
    assert "Traceback" not in Path("log").read_text()


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(open_files, "raise_limit", lambda: 32)
    app = FastAPI()
    app.add_route("/", lambda _: Response(bytes(30_000_000)))
    with listen("127.0.0.1", 0) as listening, answering(app, listening):
        yield listening.getsockname()[1]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=120)


def test_a_head_that_never_ends_is_cut_off(port, monkeypatch):
    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.05)
    with connect(port) as connection, contextlib.suppress(ConnectionError):
        connection.sendall(b"GET / HT")
        assert connection.recv(1) == b""


def test_silent_connections_give_way_and_a_slow_download_does_not(port):
    with contextlib.ExitStack() as stack:
        answer = stack.enter_context(httpx.stream("GET", f"http://127.0.0.1:{port}/", timeout=120))
        silent = [stack.enter_context(connect(port)) for _ in range(40)]
        assert silent[20].recv(1) == b""
        assert len(answer.read()) == 30_000_000

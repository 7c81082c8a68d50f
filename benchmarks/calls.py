"""What a call costs: a claim at 1,000 and 10,000 hosts, and over HTTP beside an empty route."""

import argparse
import itertools
import json
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from duel import heading, ratios, row, spread
from scoring import describe_machine
from stand_ins import Project

from kinlore.units.protocol import INTERRUPTED, Lease

ROUNDS, CALLS, CONNECTIONS = 7, 500, 8


class Fleet:
    """Every host has an account, and all but the last `CALLS` hold a lease."""

    def __init__(self, path: Path, hosts: int) -> None:
        self.path, project = path, Project(path, 1, 10**7)
        invited = [project.invite(str(number)) for number in range(hosts)]
        coordinators = [project.host("host", account) for account, _ in invited]
        for coordinator in coordinators[:-CALLS]:
            assert isinstance(coordinator.claim(0), Lease)
        self.idle, self.tokens = coordinators[-CALLS:], [token for _, token in invited[-CALLS:]]

    def microseconds_per_claim(self) -> float:
        began = time.perf_counter()
        attempts = [coordinator.claim(0).attempt for coordinator in self.idle]
        seconds = time.perf_counter() - began
        self.give_back(attempts)
        return seconds / CALLS * 1e6

    def give_back(self, attempts: Sequence[int]) -> None:
        for coordinator, attempt in zip(self.idle, attempts, strict=True):
            coordinator.fail(attempt, INTERRUPTED)


def post(path: str, token: str, message: dict[str, int]) -> bytes:
    body = json.dumps(message)
    head = f"host: x\r\nauthorization: Bearer {token}\r\nkinlore-host: host\r\nkinlore-protocol: 2"
    head += f"\r\ncontent-length: {len(body)}"
    return f"POST /api/workers/{path} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()


def exchange(port: int, requests: Sequence[bytes]) -> tuple[float, list[dict]]:
    """Return the rate and the answers. On bare sockets, so that the client is never the limit."""
    waiting: Iterator[tuple[int, bytes]] = iter(enumerate(requests))
    answers, selector = {}, selectors.DefaultSelector()
    connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(CONNECTIONS)]

    def send(connection: socket.socket) -> None:
        for number, request in itertools.islice(waiting, 1):
            connection.sendall(request)
            selector.register(connection, selectors.EVENT_READ, (number, bytearray()))

    began = time.perf_counter()
    for connection in connections:
        send(connection)
    while len(answers) < len(requests):
        for key, _ in selector.select():
            number, received = key.data
            received += (part := key.fileobj.recv(2**16))
            assert part, "The server closed the connection."
            head, _, body = received.partition(b"\r\n\r\n")
            if body and len(body) == int(re.search(rb"content-length: (\d+)", head)[1]):
                assert head.startswith(b"HTTP/1.1 200"), received
                answers[number] = body
                selector.unregister(key.fileobj)
                send(key.fileobj)
    rate = len(requests) / (time.perf_counter() - began)
    for connection in connections:
        connection.close()
    return rate, [json.loads(answers[number]) for number in range(len(requests))]


@contextmanager
def serving(path: Path) -> Iterator[int]:
    """Give the port of a real `kinlore serve`."""
    command = [sys.executable, "-m", "kinlore", "serve", "--port=0", "--workers=0", "-w", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            port = int(server.stdout.readline().rpartition(b":")[2])
            time.sleep(5)
            yield port
        finally:
            server.terminate()


def over_http(fleet: Fleet) -> None:
    with serving(fleet.path) as port:
        empty, claims, reports = [], [], []
        for _ in range(ROUNDS):
            empty.append(
                exchange(port, [b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n"] * 4 * CALLS)[0]
            )
            rate, answers = exchange(port, [post("claim", t, {"slot": 0}) for t in fleet.tokens])
            claims.append(rate)
            attempts = [answer["lease"]["attempt"] for answer in answers]
            pairs = zip(attempts, fleet.tokens, strict=True)
            rate, answers = exchange(
                port, [post(f"attempts/{a}/progress", t, {"env_steps": 9}) for a, t in pairs]
            )
            assert all(answer["go_on"] for answer in answers)
            reports.append(rate)
            fleet.give_back(attempts)
    heading("Over HTTP", "Requests/s", "Of an empty route's", "Target")
    row("/healthz", spread(empty), "", "")
    for name, rates in (("claim", claims), ("progress", reports)):
        row(name, spread(rates), spread(ratios(rates, empty), ".2f"), 0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs=2, default=[1000, 10_000])
    sizes = parser.parse_args().hosts
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        fleets = [Fleet(Path(scratch, str(index)), hosts) for index, hosts in enumerate(sizes)]
        rounds = [[fleet.microseconds_per_claim() for fleet in fleets] for _ in range(ROUNDS)]
        few, many = zip(*rounds, strict=True)
        heading(
            "A claim, microseconds", *(f"{hosts:,} hosts" for hosts in sizes), "Ratio", "Target"
        )
        row("", spread(few), spread(many), spread(ratios(many, few), ".2f"), "at most 2")
        over_http(fleets[-1])


if __name__ == "__main__":
    main()

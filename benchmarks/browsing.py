"""What a list page costs with 10,000 and 100,000 attempts, and what browsing costs the workers."""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
from calls import ROUNDS, Fleet, serving
from duel import heading, ratios, row, spread
from scoring import describe_machine
from sqlalchemy import select
from volunteers import CAUSES

from kinlore.coordinator.store.schema import attempts, units
from kinlore.coordinator.store.workspace import Workspace

SIZES, HOSTS, BROWSERS = (10_000, 100_000), 1000, 8
PAGES = ("studies", "hosts", "failures", "search?in=attempts", "search?in=attempts&q=cause:killed")


def add_history(path: Path, count: int) -> None:
    """Each old attempt has a unit of its own, and one in eight has failed."""
    with Workspace(path) as workspace, workspace.database.writing() as connection:
        unit = dict(connection.execute(select(units).limit(1)).mappings().one(), task={})
        attempt = dict(connection.execute(select(attempts).limit(1)).mappings().one(), id=None)
        ids = range(10**6, 10**6 + count)
        connection.execute(units.insert(), [unit | {"id": n} for n in ids])
        failed = [{"state": "failed", "blame": "host", "cause": cause} for cause in CAUSES]
        history = [
            attempt | {"unit_id": n, "host_id": 2 + n % HOSTS} | ({} if n % 8 else failed[n % 5])
            for n in ids
        ]
        connection.execute(attempts.insert(), history)


def milliseconds(http: httpx.Client, path: str) -> float:
    time.sleep(0.2)  # A public server rests after each page.
    began = time.perf_counter()
    http.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def browse(url: str, number: int) -> None:
    with httpx.Client(base_url=url, headers={"x-forwarded-for": f"192.0.2.{number}"}) as http:
        for path in itertools.cycle((*PAGES, "studies/1", "search?in=attempts&q=nothing")):
            http.get(path, timeout=None)


def claim_times(url: str, fleet: Fleet) -> list[float]:
    times, taken = [], []
    with httpx.Client(
        base_url=url, headers={"kinlore-host": "host", "kinlore-protocol": "2"}
    ) as http:
        for token in fleet.tokens:
            time.sleep(0.02)
            began, headers = time.perf_counter(), {"authorization": f"Bearer {token}"}
            answer = http.post("api/workers/claim", json={"slot": 0}, headers=headers)
            times.append((time.perf_counter() - began) * 1000)
            taken.append(answer.json()["lease"]["attempt"])
    fleet.give_back(taken)
    return times


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(describe_machine())
    with ExitStack() as stack:
        scratch, urls = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for size in SIZES:
            fleet = Fleet(scratch / str(size), HOSTS)
            add_history(fleet.path, size)
            urls.append(f"http://127.0.0.1:{stack.enter_context(serving(fleet.path))}/")
        clients = [stack.enter_context(httpx.Client(base_url=url)) for url in urls]
        heading("Milliseconds", *(f"{size:,} attempts" for size in SIZES), "Ratio")
        for path in PAGES:
            rounds = [[milliseconds(http, path) for http in clients] for _ in range(ROUNDS + 1)]
            few, many = zip(*rounds[1:], strict=True)
            row(f"`{path}`", spread(few), spread(many), spread(ratios(many, few), ".2f"))
        heading("A claim, milliseconds", "Median", "99th percentile")
        for count in (0, BROWSERS):
            with multiprocessing.get_context("spawn").Pool(max(count, 1)) as pool:
                pool.starmap_async(browse, [(urls[-1], n) for n in range(count)], chunksize=1)
                time.sleep(12 if count else 3)
                times = claim_times(urls[-1], fleet)
            slowest = statistics.quantiles(times, n=100)[-1]
            row(f"{count} browsers", f"{statistics.median(times):.1f}", f"{slowest:.1f}")


if __name__ == "__main__":
    main()

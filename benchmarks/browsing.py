"""What a page costs at ten times the data, and what browsing costs the workers."""

import argparse
import itertools
import multiprocessing
import random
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

from kinlore.coordinator.store.schema import agents, attempts, generations, studies, units
from kinlore.coordinator.store.workspace import Workspace
from kinlore.web.server import answering, create_dashboard, listen, url_of

SCALES, HOSTS, BROWSERS = (1, 10), 1000, 8
ATTEMPTS, STUDIES, GENERATIONS = 10_000, 100, 50
SCALARS = ("best/return", "ranking/return", "population/return", *(f"learn/{n}" for n in range(20)))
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


def add_studies(path: Path, count: int, closed: int) -> None:
    """Copy the first study into groups of five seeds. The newest 100 have `closed` generations."""
    with Workspace(path) as workspace, workspace.database.writing() as connection:
        study, agent = (
            connection.execute(select(table).limit(1)).mappings().one()
            for table in (studies, agents)
        )
        for index in range(count):
            seed, lr, last = index % 5, 1e-5 * (1 + index // 5), closed * (index >= count - 100)
            own = {"id": None, "name": f"lr{index // 5}-s{seed}", "generation": last}
            learner = study["settings"]["learner"] | {"lr": lr}
            own["settings"] = study["settings"] | {"seed": seed, "learner": learner}
            own["identity"] = study["identity"] | {"seed": seed, "learner.lr": lr}
            added = connection.execute(
                studies.insert(), {**study, **own, "state": "done"}
            ).lastrowid
            common = {"study_id": added, "closed_at": 0, "best_agent": "g1-a0"}
            rows = [
                common
                | {"number": n, "env_steps": 1000 * n, "seconds": n}
                | {"scalars": dict.fromkeys(SCALARS, n * lr + random.random())}
                for n in range(1, last + 1)
            ]
            if rows:
                connection.execute(generations.insert(), rows)
        first = 10**6
        family = [
            {**agent, "id": first + 4 * n + place, "study_id": added, "name": f"g{n}-a{place}"}
            | {"generation": n, "place": place, "scores": {"return": n + random.random()}}
            | {"parents": [first + 4 * (n - 1)] if n else []}
            for n in range(closed + 1)
            for place in range(4)
        ]
        connection.execute(agents.insert(), family)
        best = {"best_agent_id": family[-1]["id"], "name": "newest"}
        connection.execute(studies.update().filter_by(id=added).values(best))


def cpu_milliseconds(http: httpx.Client, path: str) -> float:
    """Of the server and the client, which share this process."""
    began = time.process_time()
    http.get(path).raise_for_status()
    return (time.process_time() - began) * 1000


def page_costs(fleets: list[Fleet]) -> None:
    with ExitStack() as stack:
        clients, paths = [], []
        for fleet, scale in zip(fleets, SCALES, strict=True):
            add_studies(fleet.path, STUDIES * scale, GENERATIONS * scale)
            app = create_dashboard(stack.enter_context(Workspace(fleet.path)), public=False)
            listening = stack.enter_context(listen("127.0.0.1", 0))
            stack.enter_context(answering(app, listening))
            http = httpx.Client(base_url=url_of("127.0.0.1", listening), timeout=None)
            clients.append(stack.enter_context(http))
            newest = f"studies/{http.get('api/studies').json()['items'][0]['id']}"
            paths.append([*PAGES, newest, f"{newest}/agents/g{GENERATIONS * scale}-a0"])
        heading("CPU milliseconds", *(f"{scale} times the data" for scale in SCALES), "Ratio")
        for pair in zip(*paths, strict=True):
            rounds = [list(map(cpu_milliseconds, clients, pair)) for _ in range(ROUNDS + 1)]
            few, many = zip(*rounds[1:], strict=True)
            row(f"`{pair[0]}`", spread(few), spread(many), spread(ratios(many, few), ".2f"))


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages-only", action="store_true")
    pages_only = parser.parse_args().pages_only
    print(describe_machine())
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fleets = [Fleet(scratch / str(scale), HOSTS) for scale in SCALES]
        for fleet, scale in zip(fleets, SCALES, strict=True):
            add_history(fleet.path, ATTEMPTS * scale)
        page_costs(fleets)
        if pages_only:
            return
        url = f"http://127.0.0.1:{stack.enter_context(serving(fleet.path))}/"
        heading("A claim, milliseconds", "Median", "99th percentile")
        for count in (0, BROWSERS):
            with multiprocessing.get_context("spawn").Pool(max(count, 1)) as pool:
                pool.starmap_async(browse, [(url, n) for n in range(count)], chunksize=1)
                time.sleep(12 if count else 3)
                times = claim_times(url, fleet)
            slowest = statistics.quantiles(times, n=100)[-1]
            row(f"{count} browsers", f"{statistics.median(times):.1f}", f"{slowest:.1f}")


if __name__ == "__main__":
    main()

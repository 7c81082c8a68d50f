"""The real coordinator on a simulated clock, with hosts of mixed speed that fail and leave."""

import argparse
import heapq
import itertools
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from duel import heading, row
from scoring import describe_machine
from sqlalchemy import func, select
from stand_ins import EPISODE_STEPS, Project, finish

from kinlore import WorkError
from kinlore.coordinator.dispatch import deadlines
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store.schema import studies, units
from kinlore.units.protocol import Failure, Idle, Lease

HOUR = 3600
USUAL_SPEED, SPEED_SPREAD = 15_000, 0.6  # Steps/s, and the deviation of its logarithm.
FAILURE_CHANCE, MEAN_STAY = 0.03, 24 * HOUR
HOSTS_OF_AN_ACCOUNT, UNIT_OVERHEAD_SECONDS = 4, 0.1
REPORT_SECONDS, TICK_SECONDS = 240, 10  # Real hosts and servers do both more often.
CAUSES = ("killed", "disk_full", "out_of_memory", "gpu_fault", "network")

Process = Iterator[float]  # It yields the seconds until it next acts.


class Simulation:
    def __init__(self, path: Path, options: argparse.Namespace) -> None:
        self.now, self.options, self._chance = 0.0, options, random.Random(0)
        self.time, self.real, self.calls = Counter[str](), Counter[str](), Counter[str]()
        self.accepted: dict[int, float] = {}  # Each attempt's seconds.
        size = round(options.hosts * options.agents_per_host / options.studies)
        steps = round(options.generation_minutes * 60 * USUAL_SPEED)
        self.project = Project(path, options.studies, size, steps, lambda: self.now)

    def run(self) -> None:
        options, order = self.options, itertools.count()
        owners = [
            self.project.invite(str(n))[0] for n in range(-(-options.hosts // HOSTS_OF_AN_ACCOUNT))
        ]
        processes = [self._place(n, owners[n % len(owners)]) for n in range(options.hosts)]
        processes += [self._trusted_slot(n) for n in range(options.trusted_slots)] + [self._clock()]
        queue = sorted((self._chance.uniform(0, 60), next(order), p) for p in processes)
        while queue[0][0] < options.hours * HOUR:
            self.now, _, process = queue[0]
            heapq.heapreplace(queue, (self.now + next(process), next(order), process))

    def _timed(self, name: str, call, *arguments):
        began = time.perf_counter()
        answer = call(*arguments)
        seconds = time.perf_counter() - began
        self.real[name] += seconds
        self.real["longest"] = max(self.real["longest"], seconds)
        self.calls[name] += 1
        return answer

    def _clock(self) -> Process:
        while True:
            self._timed("tick", deadlines.tick, self.project.workspace)
            yield TICK_SECONDS

    def _place(self, number: int, account: int) -> Process:
        """When a host leaves, without a word, a new one takes its place."""
        for successor in itertools.count():
            host = self.project.host(f"{number}-{successor}", account)
            speed = USUAL_SPEED * self._chance.lognormvariate(0, SPEED_SPREAD)
            leaves_at = self.now + self._chance.expovariate(1 / MEAN_STAY)
            while self.now < leaves_at:
                answer = self._timed("claim", host.claim, 0)
                if isinstance(answer, Idle):
                    self.time["idle"] += answer.wait_seconds
                    yield answer.wait_seconds
                else:
                    yield from self._attempt(host, answer, speed, leaves_at)

    def _attempt(
        self, host: WorkspaceCoordinator, lease: Lease, speed: float, leaves_at: float
    ) -> Process:
        began, needed = self.now, lease.conf.steps / speed + UNIT_OVERHEAD_SECONDS
        fails = self._chance.random() < FAILURE_CHANCE
        ends_at = min(began + needed * (self._chance.random() if fails else 1), leaves_at)
        while self.now + REPORT_SECONDS < ends_at:
            yield REPORT_SECONDS
            if not self._timed(
                "progress", host.progress, lease.attempt, int((self.now - began) * speed)
            ):
                self.time["outrun"] += self.now - began
                return
        yield ends_at - self.now
        if ends_at == leaves_at:
            self.time["failed or left"] += self.now - began
        elif fails:
            self._timed(
                "result", host.fail, lease.attempt, Failure.of(self._chance.choice(CAUSES), "")
            )
            self.time["failed or left"] += self.now - began
        else:
            try:
                refusal = self._timed("result", finish, host, lease)
            except WorkError as error:
                refusal = Failure.of(error.cause, str(error))
            assert refusal is None or refusal.blame == "none", refusal
            self.accepted[lease.attempt] = self.now - began

    def _trusted_slot(self, slot: int) -> Process:
        """It is as fast as the usual host, and a step of any kind costs it as much as learning."""
        server = self.project.server
        while True:
            lease = self._timed("trusted", server.claim, slot)
            if isinstance(lease, Idle):
                yield TICK_SECONDS
                continue
            task = lease.conf.task
            episodes = task.episodes * len(task.inputs()) if task.kind == "evaluate" else 2
            seconds = episodes * EPISODE_STEPS / USUAL_SPEED + UNIT_OVERHEAD_SECONDS
            yield seconds
            self.time["trusted"] += seconds
            self._timed("trusted", finish, server, lease)

    def report(self) -> None:
        with self.project.workspace.database.reading() as connection:
            used = set(connection.scalars(select(units.c.done_by)))
            generations = connection.scalar(select(func.avg(studies.c.generation)))
        for attempt, seconds in self.accepted.items():
            self.time["useful" if attempt in used else "late"] += seconds
        trusted, options = self.time.pop("trusted"), self.options
        total, work = self.time.total(), self.time.total() - self.time["idle"]
        kinds = ("useful", "late", "outrun", "failed or left", "idle")
        heading("Hosts", "Generations", *map(str.capitalize, kinds), "Trusted slots' load")
        shares = (f"{self.time[kind] / total:.1%}" for kind in kinds)
        row(f"{options.hosts:,}", f"{generations:.1f}", *shares, f"{trusted / work:.2%}")
        longest = self.real.pop("longest")
        heading("Real cost", "Calls", "Milliseconds each")
        for name, seconds in self.real.items():
            row(name, f"{self.calls[name]:,}", f"{seconds / self.calls[name] * 1000:.2f}")
        print(f"\nThe longest call took {longest:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--hours", type=float, default=4)
    parser.add_argument("--studies", type=int, default=3)
    parser.add_argument("--agents-per-host", type=float, default=1.5)
    parser.add_argument("--generation-minutes", type=float, default=60, help="on the usual host")
    parser.add_argument("--trusted-slots", type=int, default=32)
    options = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        simulation = Simulation(Path(scratch), options)
        simulation.run()
        simulation.report()


if __name__ == "__main__":
    main()

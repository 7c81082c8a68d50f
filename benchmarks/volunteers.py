"""The real coordinator on a simulated clock, with hosts of mixed speed that fail and leave.

Results are made up, but pass the validator, and merges are real. A scout's time is useful if it
added to the corpus, and a learner's if it was merged.
"""

import argparse
import gc
import itertools
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from duel import heading, row
from scoring import describe_machine
from simulation import EXCHANGE_SECONDS, TRUSTED_SLOTS, Clock, Process
from sqlalchemy import func, select
from stand_ins import EPISODE_STEPS, PATH_STEPS, Project, hand_in

from kinlore import WorkError
from kinlore.coordinator.dispatch import deadlines
from kinlore.coordinator.dispatch.leases import WorkspaceCoordinator
from kinlore.coordinator.store.schema import discoveries, studies, units
from kinlore.units.protocol import Failure, Idle, Lease

HOUR = 3600
USUAL_SPEED, SPEED_SPREAD = 100_000, 0.6  # Steps/s, and the deviation of its logarithm.
FAILURE_CHANCE, MEAN_STAY = 0.03, 24 * HOUR
HOSTS_OF_AN_ACCOUNT, UNIT_OVERHEAD_SECONDS = 4, 0.1
REPORT_SECONDS, TICK_SECONDS = 240, 10  # Real hosts and servers do both more often.
ARRIVAL_SECONDS = 600
CAUSES = ("killed", "disk_full", "out_of_memory", "gpu_fault", "network")


class Simulation:
    def __init__(self, path: Path, options: argparse.Namespace) -> None:
        self.clock, self.options, self._chance = Clock(), options, random.Random(0)
        self.time, self.real, self.calls = Counter[str](), Counter[str](), Counter[str]()
        self.longest, self.most_cpu = Counter[str](), Counter[str]()
        self.accepted: dict[int, float] = {}  # Each attempt's seconds.
        steps = options.discovery_minutes * 60 * USUAL_SPEED
        self.project = Project(path, options.studies, steps, lambda: self.now)

    @property
    def now(self) -> float:
        return self.clock.now

    def run(self) -> None:
        options = self.options
        owners = [
            self.project.invite(str(n))[0] for n in range(-(-options.hosts // HOSTS_OF_AN_ACCOUNT))
        ]
        for number in range(options.hosts):
            place = self._place(number, owners[number % len(owners)])
            self.clock.start(place, self._chance.uniform(0, ARRIVAL_SECONDS))
        for process in (*map(self._trusted_slot, range(TRUSTED_SLOTS)), self._ticks()):
            self.clock.start(process)
        self.clock.run(until=lambda: self.now > options.hours * HOUR)

    def _timed(self, name: str, call, *arguments):
        began, cpu = time.perf_counter(), time.process_time()
        answer = call(*arguments)
        seconds = time.perf_counter() - began
        self.real[name] += seconds
        self.longest[name] = max(self.longest[name], seconds)
        self.most_cpu[name] = max(self.most_cpu[name], time.process_time() - cpu)
        self.calls[name] += 1
        return answer

    def _ticks(self) -> Process:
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
        began, needed = self.now, lease.conf.steps / speed + 2 * EXCHANGE_SECONDS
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
                refusal = self._timed(
                    "result", hand_in, host, lease, *self.project.result(host, lease)
                )
            except WorkError as error:
                refusal = Failure.of(error.cause, str(error))
            assert refusal is None or refusal.blame == "none", refusal
            self.accepted[lease.attempt] = self.now - began

    def _trusted_slot(self, slot: int) -> Process:
        """It is as fast as the usual host, and a step of any kind costs it as much as a scout's."""
        server = self.project.server
        while True:
            lease = self._timed("trusted", server.claim, slot)
            if isinstance(lease, Idle):
                yield TICK_SECONDS
                continue
            task = lease.conf.task
            result = self.project.result(server, lease)
            steps = {"verify": 20 * PATH_STEPS, "audit": USUAL_SPEED}.get(task.kind, 0)
            if task.kind == "evaluate":
                steps = task.episodes * len(task.inputs()) * EPISODE_STEPS
            yield (seconds := steps / USUAL_SPEED + UNIT_OVERHEAD_SECONDS)
            self.time["trusted"] += seconds
            self._timed("trusted", hand_in, server, lease, *result)

    def _weights(self) -> dict[int, float]:
        """Return what each attempt counted for."""
        with self.project.workspace.database.reading() as connection:
            weights = dict.fromkeys(connection.scalars(select(discoveries.c.attempt_id)), 1.0)
            learned = select(*units.c["id", "done_by"]).filter_by(kind="learn")
            attempts = dict(connection.execute(learned).all())
            for task in connection.scalars(select(units.c.task).filter_by(kind="merge")):
                weights |= {attempts[u]: 1.0 for member in task["members"] for u in member["units"]}
        return weights

    def report(self) -> None:
        with self.project.workspace.database.reading() as connection:
            generations = connection.scalar(select(func.avg(studies.c.generation)))
        weights = self._weights()
        for attempt, seconds in self.accepted.items():
            self.time["useful" if attempt in weights else "added nothing"] += seconds
        load = self.time.pop("trusted") / TRUSTED_SLOTS / self.now
        kinds, total = (
            ("useful", "added nothing", "outrun", "failed or left", "idle"),
            self.time.total(),
        )
        heading("Hosts", "Generations", *map(str.capitalize, kinds), "Trusted slots' load")
        shares = (f"{self.time[kind] / total:.1%}" for kind in kinds)
        row(f"{self.options.hosts:,}", f"{generations:.1f}", *shares, f"{load:.0%}")
        heading("Real cost", "Calls", "Milliseconds each", "The longest", "Most CPU time")
        for name, seconds in self.real.items():
            each, longest = seconds / self.calls[name] * 1000, self.longest[name] * 1000
            most = (f"{longest:.0f}", f"{self.most_cpu[name] * 1000:.0f}")
            row(name, f"{self.calls[name]:,}", f"{each:.2f}", *most)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--hours", type=float, default=1)
    parser.add_argument("--studies", type=int, default=1)
    parser.add_argument("--discovery-minutes", type=float, default=5, help="on the usual host")
    options = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        simulation = Simulation(Path(scratch), options)
        gc.disable()  # Its pauses would be over the simulated hosts, which no server holds.
        simulation.run()
        simulation.report()


if __name__ == "__main__":
    main()

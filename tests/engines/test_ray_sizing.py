"""What the driver asks of a cluster, on a clock of the test's. Ray is a stand-in, for its GPUs."""

from types import SimpleNamespace

import pytest
from support import Bench, learning_in

from kinlore import WorkError
from kinlore.engines import ray_driver, ray_resources
from kinlore.engines.ray_node import Call
from kinlore.engines.ray_resources import Resources
from kinlore.units.protocol import Profile


class Cluster:
    def __init__(self):
        self.now, self.totals, self.taken = 0.0, {}, {}
        self.actors, self.demand = [], []

    def nodes(self):
        return [
            {"NodeID": node, "Alive": True, "Resources": {"CPU": cpus, "GPU": gpus}}
            for node, (cpus, gpus) in self.totals.items()
        ]

    def held(self):
        return {actor.scheduling_strategy.node_id[0]: actor.holds for actor in self.actors}

    def free(self, node):
        used = [self.taken.get(node, (0, 0)), self.held().get(node[0], (0, 0))]
        cpus, gpus = (self.totals[node][i] - sum(each[i] for each in used) for i in (0, 1))
        return {"CPU": cpus, "GPU": gpus}

    def remote(self, what=None, **_):
        def submit(**options):
            made = SimpleNamespace(**options, number=object())
            if what is ray_driver.Node:
                made.holds = (made.num_cpus, made.num_gpus)
                made.exchange = SimpleNamespace(remote=lambda answer: answer)
            (self.actors if what is ray_driver.Node else self.demand).append(made)
            return made

        if what is None:
            return self.remote
        return SimpleNamespace(
            remote=lambda: {node: self.free(node) for node in self.totals},
            options=lambda **options: SimpleNamespace(remote=lambda *_: submit(**options)),
        )

    def wait(self, references, **_):
        return ([], references) if references[0] in self.demand else (references, [])

    def get(self, reference):
        return reference

    def kill(self, actor):
        self.actors.remove(actor)

    def cancel(self, task):
        self.demand.remove(task)


A, B = "a" * 56, "b" * 56


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    for module in (ray_driver, ray_resources):
        monkeypatch.setattr(module, "ray", cluster)
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: cluster.now))
    return cluster


class Driven(ray_driver.Driver):
    def __init__(self, cluster, most_slots=None):
        self.bench = Bench(settings={"population.size": 6, "corpus.enabled": False})
        self.bench.run(until=learning_in(1))
        self.cluster, self.warnings = cluster, []
        super().__init__(
            workspace=self.bench.workspace, study_ids=[self.bench.id], archive=b"",
            most_slots=most_slots, wants_gpus=True, warn=self.warnings.append,
        )  # fmt: skip

    def after(self, seconds):
        for _ in range(seconds):
            self.cluster.now += 1
            self._follow_nodes()
        return self.cluster.held()

    def hears(self, node, name, *arguments):
        actor = self._actors[node]
        actor.call = Call(name, arguments)
        self._serve(actor, stop=False)
        return actor.call


def test_a_slow_start_costs_a_node_nothing_and_is_given_ever_longer(cluster):
    cluster.totals[A] = (8, 2)
    driver = Driven(cluster)
    assert driver.after(200) == {"a": (8, 2)}
    (actor,) = cluster.actors
    driver.after(200)
    assert (cluster.actors, driver.warnings) == ([actor], [])


def test_what_other_work_frees_is_taken_up_once_no_unit_would_be_lost(cluster):
    cluster.totals[A], cluster.taken[A] = (8, 2), (8, 2)
    driver = Driven(cluster)
    assert driver.after(100) == {}
    assert "Other work holds all" in driver.warnings[0]
    cluster.taken[A] = (6, 2)
    assert driver.after(5) == {"a": (2, 0)}
    driver.hears(A, "register", Profile(name="a", slots=2))
    lease = driver.hears(A, "claim", 0).value
    del cluster.taken[A]
    driver.after(5)
    assert not hasattr(driver.hears(A, "claim", 1).value, "attempt")
    assert cluster.held() == {"a": (2, 0)}
    driver.hears(A, "fail", lease.attempt, ray_driver.Failure.of("interrupted", ""))
    driver.hears(A, "claim", 0)
    assert cluster.held() == {"a": (8, 2)}


@pytest.mark.parametrize(("most_slots", "demands"), [(None, [6, 2, 0]), (5, [5, 1, 0])])
def test_the_demand_is_the_slots_that_the_units_lack(cluster, most_slots, demands):
    driver, seen = Driven(cluster, most_slots), []
    for node, has in ((A, (0, 0)), (A, (4, 0)), (B, (4, 0))):
        cluster.totals[node] = has
        driver.after(10)
        seen.append(len(cluster.demand))
    assert seen == demands
    assert sum(cpus for cpus, _ in cluster.held().values()) == (most_slots or 8)


def test_units_that_need_a_gpu_ask_for_one_and_a_cap_is_kept_for_it(cluster):
    cluster.totals[A] = (8, 0)
    driver = Driven(cluster, most_slots=2)
    driver._workload.needs_gpu = True
    assert (driver.after(10), [task.num_gpus for task in cluster.demand]) == ({}, [1, 1])
    cluster.totals[B] = (4, 1)
    assert (driver.after(10), cluster.demand) == ({"b": Resources(2, 1)}, [])


def test_only_a_cluster_whose_every_node_keeps_failing_ends_the_study(cluster):
    cluster.totals, cluster.taken = {A: (1, 0), B: (1, 0)}, {B: (1, 0)}
    driver = Driven(cluster)
    driver._history[A].losses = 3
    assert driver.after(100) == {}
    driver._history[B].losses = 3
    with pytest.raises(WorkError, match="No Ray node can keep a worker"):
        driver.after(100)

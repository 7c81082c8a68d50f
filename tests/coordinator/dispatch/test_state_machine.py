"""Any order of claims, expiries, repeats and restarts keeps the coordinator's books."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from fleet import NO_CORPUS, Host, Served, altered
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from kinlore import InputError
from kinlore.base.tensors import LEARNED_SECTIONS, unpack
from kinlore.coordinator.dispatch import admin, deadlines
from kinlore.coordinator.store.maintenance import drop_unused_blobs
from kinlore.coordinator.store.schema import agents, attempts, hosts, studies, units
from kinlore.coordinator.store.workspace import Workspace
from kinlore.units.kinds.audit import AuditResult
from kinlore.units.kinds.base import checkpoint_file
from kinlore.units.kinds.evaluate import EvaluateResult
from kinlore.units.kinds.learn import LearnResult
from kinlore.units.protocol import Failure

SETTINGS = NO_CORPUS | {"population.size": 3, "env_steps": 128 * 27, "slice_seconds": 1}
SETTINGS |= {"learner.network.hidden": [2], "lease_seconds": 200}
HOSTS, ANY = st.integers(0, 3), st.integers(0, 99)


def made_up(host, lease):
    """Return a result that passes for the unit's, without the time that learning takes."""
    task = lease.conf.task
    if task.kind == "evaluate":
        return EvaluateResult(episodes={"return": (lease.unit % 3,) * task.episodes}), {}
    if task.kind == "audit":
        return AuditResult(), {}
    if task.kind == "merge":
        return host.compute(lease)
    (spec,) = task.agents
    parent = host.coordinator.get_blob(lease.attempt, spec.parent)
    start = host.coordinator.get_blob(lease.attempt, spec.weights or spec.parent)

    def learned(_):
        given = unpack(parent)[0] | unpack(start)[0]
        own = {n: a for n, a in given.items() if n.startswith(LEARNED_SECTIONS)}
        return own | {
            n: own[n] + by for n, by in (("network/policy.bias", 1e-4), ("optimiser/steps", 1))
        }

    manifest = LearnResult(env_steps=lease.conf.steps, metrics={spec.name: {"return": 0.0}})
    return manifest, {checkpoint_file(spec.name): altered(parent, learned)}


class Coordination(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.served = Served(settings=SETTINGS, path=self.folder)
        self.hosts = [self.served.host(account, slots=2) for account in "aabc"]
        self.leases, self.results, self.accepted = {}, {}, {}

    def pick(self, number):
        """Mostly one of the latest leases, which are likely to be live."""
        known = list(self.leases.values())
        return known[-1 - number % min(len(known), 4 if number < 80 else 100)]

    @rule(host=HOSTS, slot=st.integers(0, 1))
    def claim(self, host, slot):
        if lease := self.hosts[host].claim(slot):
            assert self.hosts[host].claim(slot).attempt == lease.attempt
            self.leases[lease.attempt] = self.hosts[host], lease
            self.results[lease.attempt] = made_up(self.hosts[host], lease)

    @precondition(lambda self: self.leases)
    @rule(number=ANY, seconds=st.sampled_from([0.1, 3]), twice=st.booleans())
    def submit(self, number, seconds, twice):
        host, lease = self.pick(number)
        self.served.now += seconds
        answer = host.hand_in(lease, *self.results[lease.attempt])
        assert answer is None or answer.cause != "false_result"
        if twice:
            assert host.hand_in(lease, *self.results[lease.attempt]) == answer
        if answer is None:
            self.accepted[lease.attempt] = lease.conf.steps

    @rule(host=HOSTS)
    def do_a_unit(self, host):
        self.claim(host, 0)
        if self.leases:
            self.submit(0, 0.1, False)

    @precondition(lambda self: self.leases)
    @rule(number=ANY, cause=st.sampled_from(["killed", "env_error", "interrupted"]))
    def fail(self, number, cause):
        host, lease = self.pick(number)
        host.coordinator.fail(lease.attempt, Failure.of(cause, ""))

    @precondition(lambda self: self.leases)
    @rule(number=ANY, steps=ANY)
    def progress(self, number, steps):
        host, lease = self.pick(number)
        go_on = host.coordinator.progress(lease.attempt, steps)
        assert not (go_on and lease.attempt in self.accepted)

    @rule(seconds=st.sampled_from([1, 6, 40, 250, 10**6]))
    def wait(self, seconds):
        self.served.wait(seconds)

    @rule()
    def evaluate(self):
        while lease := self.served.server.claim():
            assert self.served.server.hand_in(lease, *made_up(self.served.server, lease)) is None

    @rule(host=HOSTS)
    def restart_a_host(self, host):
        self.hosts[host].coordinator.register(self.hosts[host].profile)

    @rule()
    def restart_the_server(self):
        served = self.served
        served.server.claim()
        served.workspace.close()
        served.workspace = Workspace(self.folder, clock=served.workspace.clock)
        deadlines.reopen(served.workspace)
        served.server = Host(served, served.server.caller)
        drop_unused_blobs(served.workspace, served.id)

    @rule(action=st.sampled_from([admin.pause, admin.resume, admin.resume]))
    def steer(self, action):
        if self.served.rows(studies)[0].state == "done":
            with pytest.raises(InputError, match="is done"):
                self.served.write(action)
        else:
            self.served.write(action)

    @invariant()
    def the_books_balance(self):
        (study,), lent = self.served.rows(studies), self.served.rows(hosts)
        tries = [row for row in self.served.rows(attempts) if row.id in self.leases]
        done = {row.id: row.env_steps for row in tries if row.state == "done"}
        assert done == self.accepted
        assert study.env_steps + study.late_steps == sum(done.values())
        assert study.env_steps <= SETTINGS["env_steps"]
        assert all((row.credit > 0) == (row.state == "done") for row in tries)
        assert sum(host.credit for host in lent) == pytest.approx(sum(row.credit for row in tries))
        assert study.state != "failed"

    @invariant()
    def leases_and_units_agree(self):
        live = self.served.rows(attempts, state="running")
        assert max(Counter((row.host_id, row.slot) for row in live).values(), default=0) <= 1
        held = {row.unit_id for row in live}
        for unit in self.served.rows(units):
            assert unit.state != ("waiting" if unit.id in held else "running")
            assert (unit.state == "done") == (unit.done_by is not None)

    @rule()
    def clean_up(self):
        drop_unused_blobs(self.served.workspace, self.served.id)

    @invariant()
    def no_needed_file_is_gone(self):
        """Judged by what hosts hold and users are shown, and not by clean-up's own list."""
        served, status = self.served, self.served.status
        kept = {file.name for file in served.workspace.blobs(served.id).path.iterdir()}
        for row in served.rows(attempts):
            if row.id in self.leases and (row.deadline or 0) > served.now:
                assert kept >= set(self.leases[row.id][1].conf.task.inputs())
        shown = {agent.agent for agent in (*status.population, status.best) if agent}
        assert kept >= {agent.checkpoint for agent in served.rows(agents) if agent.name in shown}
        # The study would get over the loss of any other, but it would say so.
        assert not any("workspace's file" in warning for warning in status.warnings)

    def teardown(self):
        """Whatever happened, one sound host finishes the study."""
        self.steer(admin.resume)
        self.hosts[0] = self.served.host()
        for _ in range(200):
            self.evaluate()
            self.do_a_unit(0)
            self.wait(40)
            if self.served.rows(studies)[0].state == "done":
                break
        assert self.served.status.state == "done"
        assert all(agent.checkpoint and agent.scores for agent in self.served.rows(agents)[1:])
        self.the_books_balance()
        self.no_needed_file_is_gone()
        self.served.workspace.close()
        shutil.rmtree(self.folder)


TestCoordination = Coordination.TestCase
TestCoordination.settings = settings(max_examples=15, stateful_step_count=60)

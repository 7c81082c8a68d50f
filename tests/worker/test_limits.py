"""A worker on a lent computer, with faults that really happen."""

import itertools
import math
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from fleet import Served
from stalling import NO_STALL, stalled
from support import ROOT, SOURCE, cli_json, wait_until

from kinlore import InputError, WorkError
from kinlore.api.explanation import explain_attempt
from kinlore.base.platform import resources
from kinlore.base.sizes import GB, MB, parse_size
from kinlore.config.environment import Registration, Source
from kinlore.config.resolve import check
from kinlore.coordinator.store.schema import attempts
from kinlore.engines import volunteer
from kinlore.units.allowlist import why_not_allowed
from kinlore.units.protocol import Evidence, Gpu, Sample, Unreachable
from kinlore.worker import gpus
from kinlore.worker.attempt import HostAttempt
from kinlore.worker.diagnosis import diagnose_error, with_evidence
from kinlore.worker.limits import Gauge, Limits
from kinlore.worker.slot import Slot
from kinlore.worker.supervisor import Listener, Worker
from kinlore.worker.workdirs import SlotFolders

SCOUTING = {"corpus.scout_share": 1, "corpus.scouts": 1, "population.generations": 1}


class Lent(Listener):
    """The real worker and coordinator, with no HTTP between them. Scouts start without PyTorch."""

    def __init__(self, fault="slow", settings=SCOUTING, **profile):
        trigger = Path("broken").resolve()
        kwargs = {"env_kwargs.fault": fault, "env_kwargs.trigger": str(trigger)}
        kwargs |= {"stall_seconds": NO_STALL, "share_arguments": ["fault", "trigger"]}
        self.served = Served("toy_envs:Faulty-v0", kwargs | {"env_steps": 6000} | settings)
        trigger.touch()
        self.host, self.endings = self.served.host(**profile), []

    def start(self, coordinator=None, cpus=1, memory=8 * GB, disk=GB):
        def admit(conf):
            return conf.model_copy(update={"source": SOURCE})

        home = SlotFolders(Path("work").resolve(), self.host.profile.slots, "server", admit)
        limits = Limits(cpus, memory, disk)
        self.worker = Worker(
            coordinator or self.host.coordinator, self.host.profile, home, limits, self
        )
        return self

    def ended(self, assignment, failure):
        self.endings.append((assignment.lease.attempt, failure, assignment.evidence))

    def waiting(self, reason):
        assert "does not fit" not in (reason or ""), reason

    def run(self):
        try:
            wait_until(lambda: self.worker.work() or self.endings)
        finally:
            self.worker.stop()
        return self.endings[0]


@pytest.mark.parametrize(
    ("fault", "cause", "blame", "exit_status"),
    [
        ("full disk", "disk_full", "host", None),
        ("litter", "disk_full", "host", -9),
        ("leak", "out_of_memory", "host", -9),
        ("sigkill", "killed", "host", -9),
        ("exit", "env_error", "unit", 0),
    ],
)
def test_a_real_fault_gets_its_cause_keeps_its_evidence_and_leaves_no_files(
    fault, cause, blame, exit_status
):
    memory = resources.use_of([psutil.Process()]).resident + 400 * MB
    attempt, *_ = Lent(fault).start(memory=memory, disk=20 * MB).run()
    found = explain_attempt(Path("runs"), None, attempt)
    assert (found.cause, found.blame, found.record.exit_status) == (cause, blame, exit_status)
    least, most = (200 * MB, math.inf) if fault == "leak" else (20 * MB, 400 * MB)
    assert least < found.record.peak_resident < most
    assert found.record.peak_committed and found.record.samples[-1].free_disk <= 20 * MB
    assert "in step" not in found.record.log
    assert resources.folder_size(Path("work")) == 0


def test_a_hang_in_c_is_the_units_fault_and_its_log_shows_where(monkeypatch, tmp_path):
    def run(seconds):
        (tmp_path / str(seconds)).mkdir()
        monkeypatch.chdir(tmp_path / str(seconds))
        attempt, failure, _ = Lent("hang in C", SCOUTING | {"stall_seconds": seconds}).start().run()
        found = explain_attempt(Path("runs"), None, attempt)
        assert (found.cause, found.blame, found.record.exit_status) == ("stalled", "unit", -9)
        assert resources.folder_size(Path("work")) == 0
        return failure.message + found.record.log

    stalled(run, "in step")


def test_a_really_full_disk_is_named_and_its_unit_goes_elsewhere():
    lent = Lent("litter")
    script = """
import sys; from pathlib import Path
from fleet import *; from kinlore.worker.workdirs import SlotFolders
from kinlore.worker.supervisor import Worker
coordinator = WorkspaceCoordinator(Workspace(Path("runs"), clock=lambda: 1000), Caller("host-0", 1))
home = SlotFolders(Path("work").resolve(), 1, "", lambda c: c.model_copy(update={"source": SOURCE}))
worker = Worker(coordinator, Profile.model_validate_json(sys.argv[1]), home)
worker.work()
while worker.busy:
    worker.work()
worker.stop()"""
    mount = f'mkdir work && mount -t tmpfs -o size=4m none work && PYTHONPATH={ROOT}/tests "$@"'
    python = [sys.executable, "-c", script, lent.host.profile.model_dump_json()]
    subprocess.run(["unshare", "-rm", "sh", "-c", mount, "sh", *python], check=True, timeout=600)
    assert cli_json("explain")["cause"] == "disk_full"
    assert (lent.host.claim(), bool(lent.served.host().claim())) == (None, True)


def test_the_core_limit_holds_over_all_threads_and_the_time_is_told_truly():
    lent = Lent("threads", SCOUTING | {"env_steps": 1e7}).start(cpus=0.5)
    wait_until(lambda: lent.worker.work() or lent.worker.assignments[0].slot.env_steps)
    assignment = lent.worker.assignments[0]
    family = resources.families([assignment.slot.pid])[assignment.slot.pid]
    before, began = resources.use_of(family).cpu_seconds, time.monotonic()
    wait_until(lambda: lent.worker.work() or resources.use_of(family).cpu_seconds > before + 2)
    used, seconds = resources.use_of(family).cpu_seconds, time.monotonic() - began
    lent.worker.stop()
    assert used - before <= 0.5 * seconds + 0.8
    assert used <= assignment.evidence.cpu_seconds + 0.01 <= used + 2


def test_halfway_through_a_steady_unit_the_estimate_is_the_time_spent(monkeypatch):
    lease, now = Lent().host.claim(), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    slot = Slot(None, {})
    monkeypatch.setattr(slot, "poll", lambda: None)
    home = SlotFolders(Path("work"), 1, "", None)
    assignment = HostAttempt(lease.model_copy(update={"expected_seconds": 1e6}), 0, slot, home)
    for percent in range(51):
        now[0], slot.env_steps = percent * 60, lease.conf.steps * percent // 100
        assignment.poll(None)
    assert assignment.seconds_left == pytest.approx(50 * 60, rel=0.02)


def test_a_result_waits_on_disk_for_the_server_and_outlasts_its_worker():
    class Down:
        def __getattr__(self, name):
            return getattr(lent.host.coordinator, name)

        def put_blob(self, *_):
            raise Unreachable("down")

        submit = put_blob

    lent = Lent("none", SCOUTING | {"env_steps": 1000}).start(Down())
    wait_until(lambda: lent.worker.work() or lent.worker.assignments[0].ending)
    lent.worker.stop()
    attempt, failure, evidence = lent.start().run()
    assert (failure, evidence.cpu_seconds > 0) == (None, True)
    assert [row.id for row in lent.served.rows(attempts, host="host-0")] == [attempt]


def test_eight_slots_on_four_gpus_each_have_their_own_card_and_folder():
    cards = [Gpu(index=index, name="card", memory=8 * GB, capability=8.6) for index in range(4)]
    lent = Lent("slow", SCOUTING | {"env_steps": 10**6}, slots=8, gpus=cards).start(cpus=2)
    lent.worker.work()
    pids = [assignment.slot.pid for assignment in lent.worker.assignments.values()]
    variables = [family[0].environ() for family in resources.families(pids).values()]
    seeds = {(folder / "conf.yaml").read_text() for folder in Path("work").glob("slot-*/unit")}
    lent.worker.stop()
    assert "".join(own["CUDA_VISIBLE_DEVICES"] for own in variables) == "01230123"
    assert len(seeds) == len({own["TMPDIR"] for own in variables}) == 8


def sample(**fields):
    plenty = {"resident": GB, "committed": GB, "free_memory": 4 * GB, "free_disk": GB}
    return Sample(**{"seconds": 1} | plenty | fields)


CUDNN = "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution"
PIPE = "BrokenPipeError: [WinError 232] The pipe is being closed"


@pytest.mark.parametrize(
    ("text", "samples", "cause"),
    [
        (CUDNN, [sample(gpu_used=2000 * MB, gpu_free=48 * MB)], "gpu_out_of_memory"),
        (CUDNN, [sample(gpu_used=GB, gpu_free=7 * GB)], "gpu_unsupported"),
        (CUDNN, [], "gpu_unsupported"),
        ("no kernel image is available", [sample(gpu_used=GB, gpu_free=0)], "gpu_unsupported"),
        (PIPE, [sample(free_memory=20 * MB), sample(resident=0)], "out_of_memory"),
        (PIPE, [sample(), sample(resident=4 * GB, free_memory=GB)], "out_of_memory"),
        (PIPE, [sample(resident=0), sample(resident=300 * MB)], "killed"),
        (PIPE, [sample(free_memory=0), *[sample()] * 9], "killed"),
        ("RuntimeError: unexpected pos 64 vs 0", [sample(free_disk=0)], "disk_full"),
        ("RuntimeError: unexpected pos 64 vs 0", [sample(free_memory=0)], "unknown"),
    ],
)
def test_samples_settle_what_the_words_leave_open(text, samples, cause):
    assert with_evidence(diagnose_error(text), Evidence(samples=samples)).cause == cause


def test_a_long_attempts_samples_cover_all_of_it_and_its_end_closely():
    gauge = Gauge(Path(), None)
    for second in range(5000):
        gauge.add(sample(seconds=second, resident=9 * GB if second == 77 else GB))
    seconds = [each.seconds for each in gauge.evidence(None, "").samples]
    assert (seconds[0], seconds[-5:], gauge.peak_resident) == (0, list(range(4995, 5000)), 9 * GB)
    assert max(later - earlier for earlier, later in itertools.pairwise(seconds)) < 250


@pytest.mark.parametrize(
    ("given", "allowed", "runs"),
    [
        ({"env": "CartPole-v1"}, [], True),
        ({"env": "FrozenLake-v1", "env_kwargs.map_name": "8x8"}, [], True),
        (
            {"env": "MiniGrid-Empty-5x5-v0", "wrappers": ["minigrid.wrappers.ImgObsWrapper"]},
            [],
            True,
        ),
        ({"env": "mine.maze:Maze-v0", "learner.network.encoder": "mine:Eye"}, ["mine"], True),
        ({"env": "os:system", "env_kwargs.command": "true"}, [], False),
        ({"env": "mine_too:Maze-v0"}, ["mine"], False),
        ({"env": "CartPole-v1", "env_kwargs.render_mode": "human"}, [], False),
        ({"env": "FrozenLake-v1", "env_kwargs.map_name": "/etc/passwd"}, [], False),
        ({"env": "CartPole-v1", "corpus.cell": "mine:cell"}, ["mine"], True),
        ({"env": "CartPole-v1", "corpus.cell": "mine:cell"}, [], False),
        ({"env": "CartPole-v1", "corpus.cell": "observation"}, [], True),
        ({"env": "Ant-v5"}, [], False),
        ({"env": "CartPole-v1", "wrappers": ["gymnasium.wrappers.RecordVideo"]}, [], False),
        ({"env": "CartPole-v1", "learner.network.encoder": "builtins:eval"}, ["mine"], False),
    ],
)
def test_a_lent_computer_runs_only_the_built_in_list_and_what_its_owner_allows(
    given, allowed, runs
):
    assert (why_not_allowed(check(given), Source(), allowed) is None) == runs
    smuggled = Registration(entry_point="os:system", kwargs={}, max_episode_steps=None)
    assert why_not_allowed(check(given), Source(registration=smuggled), allowed)


@pytest.mark.parametrize(
    ("capability", "driver", "advice"),
    [
        (6.1, 13.0, '"torch<2.15" --index-url https://download.pytorch.org/whl/cu126'),
        (8.6, 12.4, "whl/cu126"),
        (8.6, 13.1, "whl/cu130"),
        (12.0, 12.8, "Update the NVIDIA driver to one for CUDA 13"),
        (3.5, 11.4, "a card this old"),
    ],
)
def test_a_card_that_pytorch_cannot_use_gets_the_command_for_its_build(capability, driver, advice):
    card = Gpu(index=0, name="card", memory=GB, capability=capability)
    assert advice in gpus.how_to_enable(card, driver)


@pytest.mark.parametrize("text", ["4", "GB", "-1GB", "0MB", "1e3MB", "4 gigs", "4,5GB", "٤GB"])
def test_an_amount_needs_a_number_and_a_unit(text):
    assert [parse_size(good, "") for good in ("1.5GB", " 1536 mib", "1536M")] == [1536 * MB] * 3
    with pytest.raises(InputError, match="--memory takes an amount"):
        parse_size(text, "--memory")


def test_a_worker_does_not_take_a_servers_word_for_what_it_may_import():
    conf = Lent().host.claim().conf.model_copy(update={"source": Source(folders=("/etc",))})
    with pytest.raises(WorkError, match="--allow-env 'toy_envs'"):
        volunteer._admit(SimpleNamespace(allowed={}, arguments={}), conf)
    allowing = SimpleNamespace(allowed={"toy_envs": "/own"}, arguments={})
    assert volunteer._admit(allowing, conf).source.folders == ("/own",)

"""The scheduler and the upload handler, with the traps that real clients set."""

import copy
from pathlib import Path
from xml.etree import ElementTree

import pytest
from boinc_project import card, open_project, report, write_app
from fleet import NO_CORPUS
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CORRIDOR

from kinlore.api import boinc
from kinlore.base.sizes import GB, MB
from kinlore.coordinator.dispatch import admin
from kinlore.coordinator.store.schema import attempts, evidence
from kinlore.engines.boinc import task_file
from kinlore.units.protocol import Failure

WIDE = NO_CORPUS | {"population.size": 12, "env_steps": 4608}


@pytest.fixture
def site():
    with open_project(CORRIDOR, WIDE) as opened:
        yield opened


def ending(site, task):
    (row,) = site.served.rows(attempts, id=task.attempt)
    return row.state, row.cause


def test_a_task_is_credited_once_however_often_it_is_reported(site):
    pc = site.volunteer()
    (task,) = pc.call()
    assert pc.reply.findtext("code_sign_key").startswith("\n1024\n")
    assert task.upload(task.compute()) == 0
    site.served.now += 40
    (second,) = pc.call(report(task.name))
    credit = pc.credit
    assert not pc.call(report(task.name), report("never heard of"))
    assert [ack.text for ack in pc.reply.iterfind("result_ack/name")] == [
        task.name,
        "never heard of",
    ]
    assert pc.credit == credit > float(pc.reply.findtext("host_expavg_credit")) > 0
    assert float(second.workunit.findtext("rsc_fpops_est")) == pytest.approx(40e9)
    assert float(second.result.findtext("report_deadline")) > site.served.now + 3600
    assert (pc.reply.findtext("next_rpc_delay"), "can run at once" in pc.told) == ("4", True)
    assert {file.stem for file in Path("runs/boinc/tasks").iterdir()} == {str(second.attempt)}


@pytest.mark.parametrize(
    ("uploaded", "told", "cause"),
    [
        (None, {}, "network"),
        (slice(-1), {}, "network"),
        (slice(None), {"md5": "0" * 32}, "network"),
        (slice(None), {"state": 3}, "unknown"),
        (slice(None), {"status": 7, "log": "No space left on device"}, "disk_full"),
        (None, {"state": 3, "status": 198}, "out_of_memory"),
        (
            None,
            {"state": 1, "status": -186, "log": "<error_code>-120 (RSA)</error_code>"},
            "corrupt_file",
        ),
        (None, {"state": 6, "status": 203}, "interrupted"),
    ],
)
def test_trap_1_only_a_whole_output_with_state_5_and_exit_0_is_a_success(
    site, uploaded, told, cause
):
    pc = site.volunteer()
    (task,) = pc.call()
    if uploaded:
        task.upload(task.compute()[uploaded])
    pc.call(report(task.name, **told))
    assert (ending(site, task)[1], pc.credit, site.served.status.env_steps) == (cause, 0, 0)


@pytest.mark.parametrize("escapes", [False, True])
def test_trap_2_a_log_can_neither_break_the_request_nor_report_for_a_task(site, escapes):
    pc, other = site.volunteer(ncpus=2, name="A & B\x01"), site.volunteer("bo")
    (first, second), (foreign,) = pc.call(), other.call()
    forged = f"<result><name>{second.name}</name><state>3</state></result>"
    log = f"]]>\x00\x1b<b>& \ufffe {forged}" + ("\n</stderr_out>\n</result>\n" + forged) * escapes
    pc.call(report(first.name, state=3, log=log), report(foreign.name, state=3))
    assert [ending(site, task)[0] for task in (first, second, foreign)] == [
        "failed",
        "running",
        "running",
    ]
    assert "<b>&" in site.served.rows(evidence, attempt_id=first.attempt)[0].record["log"]


def test_trap_3_a_failure_inside_an_output_is_named_and_every_reply_sets_the_next_call(site):
    pc = site.volunteer()
    (task,) = pc.call()
    task.upload(task_file.seal({"failure": Failure.of("out_of_memory", "It held 9 GB.").plain()}))
    (crashing,) = pc.call(report(task.name))
    assert "failed (out_of_memory). It held 9 GB. Close other programs, let BOINC" in pc.told
    crashing.upload(task_file.seal({"crash": {"exit_status": -4, "log": ""}}))
    pc.call(report(crashing.name))
    assert ending(site, crashing) == ("failed", "cpu_unsupported")
    site.served.write(admin.pause)
    for key, reason in ((pc.key, "No study is running"), ("wrong", "key is unknown")):
        pc.key = key
        pc.call()
        assert (reason in pc.told, int(pc.reply.findtext("next_rpc_delay")) > 0) == (True, True)


def test_trap_5_hosts_are_told_apart_and_lost_tasks_are_sent_again(site):
    pc = site.volunteer()
    (task,) = pc.call()
    first_id = pc.traits["hostid"]
    pc.held, pc.traits["hostid"] = {}, 0  # That reply never came.
    (again,) = pc.call()
    assert (again.name, again.download(), pc.traits["hostid"]) == (
        task.name,
        task.download(),
        first_id,
    )
    clone = copy.copy(pc)
    clone.traits, clone.held = dict(pc.traits), dict(pc.held)
    for _ in range(3):
        assert (pc.call(), pc.reply.find("hostid")) == ([], None)
    assert clone.call()[0].name != task.name
    assert clone.reply.findtext("result_abort/name") == task.name
    thief = site.volunteer("bo", hostid=first_id, seqno=99, cpid=pc.traits["cpid"])
    thief.call()
    assert len({first_id, clone.traits["hostid"], thief.traits["hostid"]}) == 3
    assert ending(site, task) == ("running", None)


def test_trap_6_a_host_that_is_slow_or_often_off_has_hours(site):
    pc = site.volunteer()
    (task,) = pc.call()
    assert float(task.workunit.findtext("rsc_fpops_bound")) >= 24 * 3600e9
    site.served.wait(5 * 3600)
    pc.call()
    assert (ending(site, task)[0], pc.reply.find("result_abort")) == ("running", None)


def test_a_task_that_is_no_longer_needed_is_aborted(site):
    pc = site.volunteer()
    (task,) = pc.call()
    site.served.write(admin.cancel)
    pc.call()
    assert pc.reply.findtext("result_abort/name") == task.name


def preferences(**values):
    inner = "".join(f"<{name}>{value}</{name}>" for name, value in values.items())
    inner = f"<global_preferences>{inner}</global_preferences>"
    return f"<working_global_preferences>{inner}</working_global_preferences>"


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ({"ncpus": 8}, 8),
        ({"ncpus": 8, "more": preferences(max_ncpus_pct=25)}, 2),
        ({"ncpus": 8, "more": preferences(ram_max_used_busy_pct=13, ram_max_used_idle_pct=90)}, 2),
        ({"ncpus": 8, "wants": 0}, 0),
        ({"memory": 512 * MB}, "need 330 MB of memory, and the host has 128 MB"),
        ({"more": preferences(disk_max_used_gb=0.01)}, "of disk, and BOINC may use 10 MB more"),
        ({"libc": "2.17"}, "this system has libc 2.17"),
        ({"platform": "powerpc-apple-darwin"}, "no CPU app for powerpc-apple-darwin"),
        ({"more": card()}, 1),
    ],
)
def test_a_host_gets_what_fits_it_or_the_reason(site, traits, expected):
    pc = site.volunteer(**traits)
    tasks = pc.call()
    assert (
        len(tasks) == expected if isinstance(expected, int) else (not tasks and expected in pc.told)
    )
    assert pc.reply.find("app_version/coproc") is None


@pytest.mark.parametrize(
    ("gpu", "reason"),
    [
        (card(), None),
        (card(gigabytes=2), "a slot has 2.0 GB"),
        (card(major=6), "not built for compute capability 6.0"),
        (card(driver=12040), "a driver for CUDA 13"),
        ("", "need a GPU"),
    ],
)
def test_a_gpu_is_reserved_only_by_a_task_that_uses_it_and_fits_it(gpu, reason):
    large = {"learner.device": "cuda", "learner.num_envs": 65_536, "learner.rollout_steps": 64}
    with open_project(
        "CartPole-v1", NO_CORPUS | large | {"population.size": 5, "population.group_size": 5}
    ) as site:
        boinc.add(Path("runs"), write_app("gpu", "gpu", cuda="13.0"), None)
        pc = site.volunteer(more=gpu, memory=32 * GB)
        tasks = pc.call()
    if reason:
        assert (tasks, reason in pc.told) == ([], True), pc.told
    else:
        assert [task.result.findtext("plan_class") for task in tasks] == ["cuda"]
        assert pc.reply.findtext("app_version/coproc/type") == "NVIDIA"


def test_a_study_that_does_not_need_a_gpu_leaves_it_free(site):
    boinc.add(Path("runs"), write_app("gpu", "gpu", cuda="13.0"), None)
    assert [t.result.findtext("plan_class") for t in site.volunteer(more=card()).call()] == [None]


def test_transfers_resume(site):
    pc = site.volunteer()
    (task,) = pc.call()
    rest = site.http.get(task.input.findtext("download_url"), headers={"range": "bytes=100-"})
    assert (rest.status_code, rest.content) == (206, task.download()[100:])
    data = task.compute()
    assert (task.upload(data[:5000], nbytes=len(data)), task.stored()) == (1, 5000)
    assert task.upload(data[6000:], nbytes=len(data), offset=6000) == 1
    assert task.upload(data[5000:], nbytes=len(data), offset=5000) == 0
    pc.call(report(task.name))
    assert (ending(site, task)[0], task.upload(data)) == ("done", -1)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    path = tmp_path_factory.mktemp("project")
    with open_project(CORRIDOR, WIDE, path=path) as site:
        yield site, path, site.volunteer().call()[0], site.volunteer("bo").call()[0]


def files_in(path):
    return {f: f.read_bytes() for f in path.rglob("*") if f.is_file() and ".db" not in f.name}


@settings(max_examples=150)
@given(data=st.data())
def test_an_upload_writes_its_own_file_within_its_limit_or_nothing(busy, data):
    _, path, task, other = busy
    own, theirs = (each.output.findtext("name") for each in (task, other))
    names = [own, own, theirs, f"../{own}", "../../kinlore.db", task.input.findtext("name")]
    names.append(own.replace(f"_{task.attempt}_", f"_{other.attempt}_"))
    numbers = st.sampled_from([0, 0, 3, 20, -1, 2**40, "nan", "x", 1e30])
    fields = {
        "name": st.sampled_from(names) | st.text(max_size=9),
        "nbytes": numbers,
        "offset": numbers,
    }
    changes = data.draw(
        st.fixed_dictionaries({}, optional=fields | {"xml_signature": st.text(max_size=3)})
    )
    before = files_in(path)
    status = task.upload(data.draw(st.binary(max_size=30)), **changes)
    after, file = files_in(path), path / f"boinc/tasks/{task.attempt}.out"
    is_own = changes.get("name", own) == own and "xml_signature" not in changes
    assert len(after.get(file, b"")) <= 60
    assert after | {file: 0} == before | {file: 0} if is_own else (after == before and status == -1)


@settings(max_examples=200)
@given(data=st.data())
def test_a_mangled_request_gets_an_answer_that_the_client_can_read(busy, data):
    site, *_ = busy
    traits = st.sampled_from(["nan", "-5", "1e99", str(2**62), "", "<a>", "&#0;", "9" * 500, "0.5"])
    names = st.sampled_from(["hostid", "seqno", "ncpus", "memory", "disk", "libc", "name", "cpid"])
    pc = site.volunteer(
        f"v{data.draw(st.integers(0, 9))}", **data.draw(st.dictionaries(names, traits))
    )
    pc.traits["more"] = data.draw(
        st.sampled_from(["", card(-1), card(10**9, 10**9), preferences(max_ncpus_pct=-3)])
    )
    body = pc.request(report("x", data.draw(traits), data.draw(traits))).encode()
    first = data.draw(st.integers(0, len(body)) | st.just(len(body)))
    body = (
        body[:first]
        + data.draw(st.binary(max_size=4))
        + body[first + data.draw(st.integers(0, 9)) :]
    )
    for route, root in (("scheduler", "scheduler_reply"), ("upload", "data_server_reply")):
        answer = site.http.post(f"boinc/{route}", content=body)
        assert (answer.status_code in (200, 400), ElementTree.fromstring(answer.text).tag) == (
            True,
            root,
        )


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"<scheduler_request>" + b" " * 5 * MB, 413),
        (b"<scheduler_request>" + b"<a>" * 200_000, 400),
        (b'<!DOCTYPE x [<!ENTITY a "aa">]><scheduler_request>&a;</scheduler_request>', 400),
        (b"<scheduler_request>" + b"\n<stderr_out>\n" * 90_000, 400),
    ],
    ids=["long", "deep", "entities", "open logs"],
)
def test_an_oversized_request_is_refused(busy, body, status):
    assert busy[0].http.post("boinc/scheduler", content=body).status_code == status

"""Whichever blob is lost or damaged, and whenever, a study names it and goes on."""

import itertools
import shutil
from pathlib import Path

import pytest
from boinc_project import open_project, report
from fleet import NO_CORPUS, Served
from support import CORRIDOR, Bench, learning_in

import kinlore
from kinlore import WorkError
from kinlore.api.agent_file import from_workspace
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.maintenance import needed_blobs
from kinlore.coordinator.store.schema import attempts
from kinlore.units.protocol import INTERRUPTED

SMALL = {"population.generations": 2, "population.eval_episodes": 1, "max_episode_steps": 30}
SMALL |= {"learner.network.hidden": [2], "env_steps": 512}
SCOUTED = SMALL | {"env_steps": 1000, "corpus.scout_share": 0.6}


def blobs_of(study):
    return study.workspace.blobs(study.id).path


def spoil(file, number=0):
    file.write_bytes(file.read_bytes()[:-1]) if number % 2 else file.unlink()


def checkpoint_of(bench, name):
    return blobs_of(bench) / bench.read(lambda study: agent_store.find(study, name)).checkpoint


def work(bench, leases=1000):
    """Run units as a worker does, but leave no copy of their files."""
    for _ in range(leases):
        if (lease := bench.claim()) is None:
            return
        try:
            manifest = bench.compute(lease)
        except WorkError as error:
            assert error.cause == "interrupted"
            bench.coordinator.fail(lease.attempt, INTERRUPTED)
        else:
            assert bench.coordinator.submit(lease.attempt, manifest) is None


def is_told(status, file, outcome=""):
    return any(file.name in warning and outcome in warning for warning in status.warnings)


def assert_ended_whole(status, path="runs"):
    assert (status.state, status.generation) == ("done", status.generations), status.error
    assert status.env_steps == pytest.approx(status.budget, abs=8)
    assert status.best.mean_return is not None and from_workspace(Path(path), None).network


def test_each_blob_at_each_moment_of_a_study_can_be_lost():
    calm, outcomes, seen = Bench(settings=SCOUTED, path="calm"), set(), set()
    while calm.status.state != "done":
        phase = calm.read(lambda study: (study.row.generation, study.row.phase))
        for file in sorted(blobs_of(calm) / blob for blob in calm.read(needed_blobs)):
            if (phase, file) in seen:
                continue
            seen.add((phase, file))
            shutil.rmtree("runs", ignore_errors=True)
            calm.workspace.database.checkpoint()
            shutil.copytree("calm", "runs", ignore=shutil.ignore_patterns("units", "*-shm"))
            bench = Bench(settings=SCOUTED)
            spoil(blobs_of(bench) / file.name, len(seen))
            work(bench)
            assert_ended_whole(status := bench.status)
            assert all(file.name in warning for warning in status.warnings), status.warnings
            outcomes |= {warning.rpartition(". ")[2] for warning in status.warnings}
            bench.workspace.close()
        work(calm, 1)
    for kind in ("begins again", "learns again", "without the findings", "is the best now"):
        assert any(kind in outcome for outcome in outcomes), (kind, outcomes)


@pytest.mark.parametrize("scouts_done", [0, 1])
def test_a_lost_frontier_is_searched_afresh_and_costs_no_corpus(scouts_done):
    settings = {"corpus.scout_share": 1, "env_steps": 1200, "env_kwargs.length": 25}
    bench = Bench(settings=SMALL | settings)
    lease = bench.run(
        until=lambda lease: lease.conf.task.kind == "scout" and lease.conf.task.frontier
    )
    work(bench, scouts_done)
    spoil(file := blobs_of(bench) / lease.conf.task.frontier)
    work(bench)
    status = bench.status
    assert (status.state, status.env_steps, len(status.warnings)) == ("done", 1200, 1)
    assert is_told(status, file, "searched afresh") and bench.read(lambda study: study.has_corpus)


@pytest.mark.parametrize("lost", ["corpus", "g2-a0", "g2-merged"])
def test_what_can_be_made_again_gives_the_same_weights(lost):
    settings = SMALL | {"env_steps": 3000, "population.generations": 3}
    calm, bench = (Bench("CartPole-v1", settings, path) for path in ("calm", "runs"))
    calm.run()
    if lost == "corpus":
        file = blobs_of(bench) / bench.run(until=learning_in(2)).conf.task.agents[0].corpus
    else:
        bench.run(
            until=lambda lease: (lease.conf.generation, lease.conf.task.kind) == (2, "evaluate")
        )
        file = checkpoint_of(bench, lost)
    spoil(file)
    work(bench)
    assert is_told(bench.status, file, "again")
    assert bench.read(agent_store.best).checkpoint == calm.read(agent_store.best).checkpoint
    assert (bench.status.env_steps, bench.status.corpus) == (
        calm.status.env_steps,
        calm.status.corpus,
    )


@pytest.mark.parametrize("sound", ["g1-a1", "g1-merged", "g2-a0"])
def test_one_sound_checkpoint_is_enough_and_the_lineage_says_which(sound):
    bench = Bench(settings=SMALL | NO_CORPUS)
    lease = bench.run(until=learning_in(2))
    bench.finish(lease)
    kept = {"g1-a0", "g1-a1", "g1-merged"} & {sound}
    for name in {"g1-a0", "g1-a1", "g1-merged"} - kept:
        spoil(checkpoint_of(bench, name))
    work(bench)
    assert_ended_whole(bench.status)
    child = next(agent for agent in bench.status.population if agent.agent == "g2-a1")
    assert (child.parents, child.steps_lived) == ((sound,), 384 if sound == "g2-a0" else 256)


def test_with_no_sound_checkpoint_a_study_names_the_file_and_resumes_once_it_is_back():
    bench = Bench(settings=SMALL | NO_CORPUS)
    bench.run(until=learning_in(2))
    blobs = blobs_of(bench)
    blobs.rename("backup")
    work(bench)
    assert bench.status.state == "failed" and str(blobs) in bench.status.error
    assert "unit run" not in bench.status.error
    Path("backup").rename(blobs)
    bench = Bench(settings=SMALL | NO_CORPUS)
    work(bench)
    assert_ended_whole(bench.status)
    assert not bench.status.warnings


def test_train_restores_a_lost_best_from_a_units_folder_or_scores_the_next_best():
    def train():
        work(resumed := Bench(settings=SMALL | NO_CORPUS))
        return resumed.status

    bench = Bench(settings=SMALL | NO_CORPUS)
    bench.run()
    file = checkpoint_of(bench, best := bench.status.best.agent)
    copy = Path("runs/units/study/last-evaluate/inputs", file.name)
    copy.parent.mkdir(parents=True)
    file.rename(copy)
    assert is_told(status := train(), file, "restored") and status.best.agent == best
    copy.unlink()
    spoil(file, 1)
    with pytest.raises(WorkError, match=f"{file.name} is damaged.*resume the study"):
        kinlore.load_agent()
    assert_ended_whole(status := train())
    assert status.best.agent != best and is_told(status, file, "is the best now")


def serve_to_the_end(served, host, leases=1000):
    for turn in range(leases):
        if served.status.state != "running":
            return
        worker = (served.server, host)[turn % 2]
        if lease := worker.claim():
            try:
                worker.finish(lease, seconds=200)
            except WorkError as error:
                assert error.cause == "interrupted"
        served.wait(0.1)


def test_a_served_study_survives_a_loss_between_any_two_slices_and_blames_no_host():
    settings = SMALL | NO_CORPUS | {"env_steps": 1024, "slice_seconds": 1, "lease_seconds": 999}
    for moment in itertools.count(1, 3):
        served = Served(settings=settings, path=f"runs-{moment}")
        host = served.host()
        serve_to_the_end(served, host, 2 * moment)
        if served.status.state == "done":
            break
        spoil(max(blobs_of(served).iterdir(), key=lambda file: file.stat().st_mtime_ns), moment)
        serve_to_the_end(served, host)
        assert_ended_whole(status := served.status, served.workspace.path)
        done = served.rows(attempts, state="done")
        assert status.env_steps + status.late_steps == sum(row.env_steps for row in done)
        assert not served.rows(attempts, state="failed")
        served.workspace.close()
    assert moment > 8


def test_a_result_whose_parent_is_lost_meanwhile_is_no_strike():
    served = Served(settings=SMALL | NO_CORPUS)
    host = served.host()
    _, lease = served.run(host, until=learning_in(2))
    result = host.compute(lease)
    spoil(file := blobs_of(served) / lease.conf.task.agents[0].parent)
    assert host.hand_in(lease, *result).blame == "none"
    served.run(host)
    assert_ended_whole(served.status)
    assert is_told(served.status, file) and host.status.failed == 0


def test_a_boinc_host_gets_other_work_when_an_input_is_damaged():
    with open_project(CORRIDOR, SMALL | NO_CORPUS) as site:
        served, pc = site.served, site.volunteer()
        host = served.host()
        _, lease = served.run(host, until=learning_in(2))
        host.coordinator.fail(lease.attempt, INTERRUPTED)
        spoil(file := blobs_of(served) / lease.conf.task.agents[0].parent, 1)
        assert not pc.call() and "another will follow" in pc.told
        (task,) = pc.call()
        task.upload(task.compute())
        pc.call(report(task.name))
        assert pc.credit > 0 and is_told(served.status, file)

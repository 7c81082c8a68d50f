"""`stop_at`, `max_seconds` and the callback."""

from dataclasses import replace

import numpy as np
import pytest
from fleet import NO_CORPUS, Served
from support import CORRIDOR, TINY, Bench, learning_in, submission_for

import kinlore
from kinlore.config.request import read_request
from kinlore.config.resolve import check
from kinlore.coordinator.dispatch.submission import submit_study
from kinlore.coordinator.schedules import limits
from kinlore.coordinator.schedules.limits import confirms
from kinlore.coordinator.store.study import Study

LONG = NO_CORPUS | {"population.generations": 4, "env_steps": 1024}
LOW = -1000


def spend(bench, seconds):
    with bench.workspace.database.writing() as connection:
        study = Study.by_id(bench.workspace, connection, bench.id)
        study.update(seconds=study.row.seconds + seconds)


def finished(settings):
    bench = Bench(settings=settings)
    bench.run()
    return bench


def test_stop_at_is_confirmed_on_fresh_episodes_and_can_change_on_resuming():
    bench = finished(LONG | {"stop_at": LOW})
    status, (*earlier, confirmation) = bench.status, bench.tasks("evaluate")
    assert (status.state, status.ended_by, status.generation) == ("done", "stop_at", 1)
    assert (confirmation.agent, confirmation.episodes) == (status.best.agent, 16)
    assert confirmation.first_seed not in {task.first_seed for task in earlier}
    assert finished(LONG | {"stop_at": LOW}).confs == []
    status = finished(LONG | {"stop_at": -LOW}).status
    assert (status.ended_by, status.generation, status.env_steps) == ("env_steps", 4, 1024)


def test_a_lucky_score_does_not_stop_a_study(monkeypatch):
    monkeypatch.setattr(limits, "seems_reached", lambda study: study.row.generation > 0)
    bench = finished(LONG | {"stop_at": -LOW, "population.generations": 2, "population.size": 1})
    assert (bench.status.ended_by, bench.status.generation) == ("env_steps", 2)


def test_a_mean_just_short_of_stop_at_is_seldom_confirmed():
    rng, settings = np.random.default_rng(0), check({"env": "x", "stop_at": 1})
    assert sum(confirms(settings, rng.normal(0.99, 1, 32).tolist()) for _ in range(500)) < 25
    assert confirms(settings, [1.0] * 16)
    lower = check({"env": "x", "stop_at": 1, "population.minimize": True})
    assert confirms(lower, [0.4, 0.6]) and not confirms(lower, [1.4, 1.6])


def test_a_study_that_only_scouts_stops_at_a_replayed_return():
    scouting = {"corpus.scout_share": 1, "env_steps": 60_000, "population.generations": 10}
    status = finished(scouting | {"stop_at": LOW}).status
    assert (status.ended_by, status.generation < 10) == ("stop_at", True)


def test_max_seconds_stops_the_open_generation_and_more_time_takes_it_up():
    bench = Bench(settings=LONG | {"max_seconds": 10_000})
    lease = bench.run(until=learning_in(2))
    spend(bench, 10_000)
    assert not bench.coordinator.progress(lease.attempt, 1)
    status = bench.status
    assert (status.state, status.ended_by, status.generation) == ("done", "max_seconds", 1)
    assert status.best and finished(LONG | {"max_seconds": 9_000}).confs == []
    status = finished(LONG | {"max_seconds": 10**6}).status
    assert (status.ended_by, status.env_steps) == ("env_steps", 1024)


def test_however_short_the_time_a_study_ends_soon_and_with_an_agent():
    settings = {"max_seconds": 1e-6, "env_steps": 10**9, "population.generations": 1}
    status = finished(settings).status
    assert (status.ended_by, status.generation) == ("max_seconds", 1)
    assert status.best and status.env_steps - status.scout_steps <= 256


def test_an_open_budget_grows_while_there_is_time():
    settings = LONG | {"max_seconds": 10**6, "open_budget": True, "population.generations": 2}
    bench = Bench(settings=settings | {"env_steps": 512})
    assert bench.run(until=learning_in(4)) and bench.status.budget > 512


@pytest.mark.parametrize(
    ("settings", "stops"),
    [({"seed": 1}, True), ({"env_steps": 5}, False), ({"env_kwargs": {"a": 1}}, False)],
)
def test_the_demo_stops_early_unless_its_task_or_budget_is_changed(settings, stops):
    assert ("stop_at" in read_request("keycorridor", settings).given) == stops


def test_a_presets_stop_at_is_not_imposed_on_a_study_that_began_without_one():
    bench, again = Bench(), submission_for(CORRIDOR, {"stop_at": LOW})
    with bench.workspace.database.writing() as connection:
        submit_study(bench.workspace, connection, replace(again, preset_stop=True))
    assert bench.status.stop_at is None


def test_the_callback_sees_each_generation_and_pauses_the_study():
    seen = []

    def train(callback):
        settings = TINY | LONG
        return kinlore.train(CORRIDOR, settings=settings, workers=1, quiet=True, callback=callback)

    paused = train(lambda status: seen.append(status.generation) or status.generation < 2)
    assert (paused.state, paused.generation, seen) == ("paused", 2, [1, 2])
    with pytest.raises(ZeroDivisionError):
        train(lambda status: seen.append(status.generation) or 1 / (4 - status.generation))
    assert seen == [1, 2, 3, 4]


def test_a_served_study_ends_on_time_while_its_hosts_are_silent():
    served = Served(settings=LONG | {"max_seconds": 10_000})
    host, lease = served.run(served.host(), until=learning_in(2))
    served.wait(10_000)
    assert (served.status.ended_by, served.status.generation) == ("max_seconds", 1)
    assert not host.coordinator.progress(lease.attempt, 1) and host.claim() is None


def test_a_stopped_units_checkpoint_outlasts_a_change_of_limits():
    bench = Bench(settings=LONG)
    folder = bench.lay_out(bench.run(until=learning_in(1)))
    folder.write_checkpoint("agent", {}, {"steps": 5})
    bench = Bench(settings=LONG | {"max_seconds": 10**6, "stop_at": 3})
    assert bench.lay_out(bench.claim()).read_checkpoint("agent")[1] == {"steps": 5}


def test_a_lone_agent_is_ranked_briefly_and_scored_in_full():
    lone = LONG | {"population.size": 1, "population.eval_episodes": None, "env_steps": 256}
    played = finished(lone | {"population.generations": 2}).tasks("evaluate")
    assert [task.episodes for task in played] == [4, 4, 4, 32]

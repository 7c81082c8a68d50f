import pytest
from support import Bench, learning_in

import kinlore
from kinlore.coordinator.store import corpus_store
from kinlore.coordinator.store.maintenance import drop_unused_blobs
from kinlore.units.kinds.evaluate import EvaluateResult
from kinlore.units.kinds.scout import ScoutResult

STAIRS = "toy_envs:Stairs-v0"


def corpus_of(bench):
    return bench.read(lambda study: list(corpus_store.everything(study)))


def scouting_by_generation(bench):
    steps = {}
    for conf in bench.confs:
        if conf.task.kind == "scout" and conf.task.baseline:
            steps[conf.generation] = steps.get(conf.generation, 0) + conf.target_env_steps
    return steps


def test_scouts_with_one_start_share_one_frontier_and_keep_raising_its_record():
    settings = {"env_steps": 40_000, "corpus.scout_share": 1, "population.generations": 8}
    bench = Bench(STAIRS, settings)
    bench.run()
    last, before_last = bench.tasks("scout")[-1], bench.tasks("scout")[-2]
    assert last.frontier == before_last.frontier is not None
    records = [found for found in corpus_of(bench) if found.grew_from]
    assert len(records) >= 3
    assert [found.total for found in records] == sorted({found.total for found in records})
    assert {found.finder for found in records} <= {"scout-0", "scout-1"}
    assert (bench.status.env_steps, bench.status.warnings) == (40_000, ())


@pytest.mark.parametrize("share", [True, False])
def test_an_unfinished_seed_is_taken_up_by_a_later_scout(share):
    settings = {"env_steps": 12_000, "corpus.scout_share": 1, "corpus.share": share}
    bench = Bench("MiniGrid-ObstructedMaze-Full-v1", settings)
    lease = bench.run(until=lambda lease: lease.conf.generation == 3)
    drop_unused_blobs(bench.workspace, bench.id)
    bench.finish(lease)
    bench.run()
    frontiers = [task.frontier for task in bench.tasks("scout")[1:]]
    assert frontiers[:2] == [None, None]
    assert len(set(frontiers[2:]) - {None}) == 4
    assert bench.status.state == "done"


def test_scouting_doubles_while_nothing_is_found():
    bench = Bench("toy_envs:Lock-v0", {"env_steps": 10**7})
    asked = []
    while (
        lease := bench.run(
            until=lambda lease: (
                lease.conf.target_env_steps and getattr(lease.conf.task, "baseline", None)
            )
        )
    ) and len(asked) < 8:
        asked.append(lease.conf.target_env_steps)
        bench.coordinator.submit(lease.attempt, ScoutResult(env_steps=asked[-1]))
    rounds = asked[::2]
    assert rounds[3] >= 2 * rounds[2] >= 4 * rounds[1]


def test_scouting_shrinks_as_agents_catch_up_and_stops_when_they_manage_alone():
    bench = Bench("toy_envs:Lock-v0", {"env_steps": 2 * 10**6, "population.generations": 4000})
    returns, seeds_wanted = {1: 0.0, 2: 0.84, 3: 0.9}, {}
    while (lease := bench.claim()) and not learning_in(4)(lease):
        task, generation = lease.conf.task, lease.conf.generation
        if task.kind == "evaluate":
            scores = {"return": (returns[generation],) * task.episodes}
            bench.coordinator.submit(lease.attempt, EvaluateResult(episodes=scores))
        else:
            bench.finish(lease)
        if task.kind == "scout":
            seeds_wanted[generation] = task.wanted
    steps = scouting_by_generation(bench)
    assert set(steps) == {1, 2, 3}
    assert steps[3] < steps[2] / 3
    assert seeds_wanted[3] < seeds_wanted[2]


def test_the_corpus_stays_within_its_limit_and_says_who_found_what():
    bounded = Bench("CartPole-v1", {"env_steps": 12_000, "corpus.max_discoveries": 8})
    bounded.run()
    found = corpus_of(bounded)
    assert len(found) == 8
    assert max(each.total for each in found) == bounded.status.corpus.best_return
    latest = found[-1]
    assert (latest.finder[:3], latest.grew_from[:3]) == ("g3-", "g2-")
    assert latest.env_version.startswith("gymnasium ")


@pytest.mark.parametrize(
    ("env", "needs_scouts"), [("Acrobot-v1", False), ("toy_envs:Lock-v0", True)]
)
def test_a_lone_agent_gets_scouts_only_if_it_finds_no_success_itself(env, needs_scouts):
    seen = []

    def note(status):
        seen.append(status.scout_steps)
        return len(seen) < 2

    kinlore.train(env, workers=1, quiet=True, callback=note)
    assert (seen[0], seen[1] > seen[0]) == (20_000, needs_scouts)

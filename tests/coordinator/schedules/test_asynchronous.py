"""A served study: hosts are not agents, and none waits for another or for a ranking."""

import sqlite3
from types import SimpleNamespace

import numpy as np
import pytest
import support
from fleet import NO_CORPUS, Served

from kinlore.base.tensors import section, unpack
from kinlore.coordinator.dispatch import assimilator
from kinlore.coordinator.schedules import learners as schedule
from kinlore.coordinator.schedules import placement, ranking
from kinlore.coordinator.store import agent_store, corpus_store, learner_store, unit_store
from kinlore.coordinator.store.estimates import KindEstimate
from kinlore.coordinator.store.schema import agents, evaluations, learners, studies, units
from kinlore.corpus.discovery import Discovery
from kinlore.units.kinds.base import checkpoint_file

LONG = {"env_steps": 40_000, "population.generations": 40}
SPARSE = {"env_steps": 10**8, "population.generations": 10**5, "corpus.solved_seeds": 4}


def kinds(leases):
    return [lease and lease.conf.task.kind for lease in leases]


def weights(served, blob):
    network = section("network", unpack(served.workspace.blobs(served.id).get(blob))[0])
    return np.concatenate([network[name].ravel() for name in sorted(network) if "weight" in name])


def test_every_host_searches_until_there_are_examples_however_small_the_population():
    served = Served("toy_envs:Lock-v0", SPARSE)
    assert kinds(served.host().claim() for _ in range(20)) == ["scout"] * 20
    assert served.status.fleet.why_no_more is None


def test_where_nothing_more_would_help_hosts_stay_idle_and_status_says_why():
    served = Served("CartPole-v1", NO_CORPUS | LONG)
    assert kinds(served.host().claim() for _ in range(4)) == ["learn", "learn", None, None]
    fleet = served.status.fleet
    assert (fleet.can_keep_busy, "nothing to search for" in fleet.why_no_more) == (2, True)


def test_scouts_follow_the_newest_agent_and_stop_when_it_needs_no_more():
    served = Served(settings=SPARSE | {"learner.lr": 1e-6})
    hosts = [served.host() for _ in range(3)]
    _, lease = served.run(*hosts, until=lambda lease: getattr(lease.conf.task, "policy", None))
    (best,) = served.rows(agents, id=served.rows(studies)[0].best_agent_id)
    assert lease.conf.task.policy == best.checkpoint

    def excel(study):
        study.connection.execute(agents.update().values(scores={"return": 1.0}))

    served.write(excel)
    assert "scout" not in kinds(served.host().claim() for _ in range(4))
    assert "need no more examples" in served.status.fleet.why_no_more


def test_a_crowds_unfinished_searches_take_one_trusted_slot_and_one_that_began_goes_on():
    never = {"env_steps": 400_000, "corpus.cell": "observation"}
    served = Served("MiniGrid-KeyCorridorS6R3-v0", SPARSE | never)
    hosts = [served.host() for _ in range(4)]

    def frontiers_to_verify():
        waiting = served.rows(units, kind="verify", state="waiting")
        return [unit.task["frontier"] for unit in waiting if unit.task["reports"]]

    for host, lease in [(host, host.claim()) for host in hosts]:
        host.finish(lease)
    assert frontiers_to_verify() == [None]
    served.server.work()
    going_on, *others = [host.claim() for host in hosts]
    for host, lease in reversed(list(zip(hosts, [going_on, *others], strict=True))):
        host.finish(lease)
    assert going_on.conf.task.frontier
    assert frontiers_to_verify() == [None, going_on.conf.task.frontier]


def test_once_a_guide_has_made_examples_cheap_a_scout_no_longer_ends_at_its_first():
    def check(study):
        corpus_store.add(study, [Discovery(0, np.full((20, 1), 2), 1.0)], "scout", "scout-0")
        study.update(scout_steps=10**7)
        assert placement._dear_example(study, unit_steps=10_000)
        scout = SimpleNamespace(task={"policy": "any"}, manifest={"env_steps": 900, "solved": 3})
        placement.note_examples(study, [scout])
        assert placement._dear_example(study, unit_steps=10_000) is None
        assert placement._dear_example(study, unit_steps=1000) == pytest.approx(300)

    Served(settings=SPARSE).write(check)


def test_a_lone_host_shares_its_time_evenly_whatever_its_first_unit_spent_on_compiling():
    asker = placement.Asker(host=0, reports=True, wait_seconds=1, may_run=lambda _: True)

    def check(study):
        idle = unit_store.load(study, "learn"), unit_store.load(study, "scout")
        for learning, learns in ((1, True), (3, False)):
            spent = {"learn": {"starting": 60, "learning": learning}, "scout": {"searching": 2}}
            study.update(time_spent=spent)
            assert placement._should_learn(study, asker, *idle) == learns

    Served(settings=SPARSE).write(check)


def test_learners_go_on_during_a_ranking_and_then_keep_that_work_on_top_of_the_merge():
    served = Served("CartPole-v1", NO_CORPUS | LONG | {"population.selection": False})
    first, second = served.host(), served.host()
    while served.rows(studies)[0].phase == "learn":
        for host, lease in [(host, host.claim()) for host in (first, second)]:
            host.finish(lease)
    meanwhile = first.claim()  # The server's slots have not begun to rank.
    first.finish(meanwhile)
    served.server.work()
    assert served.status.generation == 1

    (spec,), (unit,) = meanwhile.conf.task.agents, served.rows(units, id=meanwhile.unit)
    learned = weights(served, unit.manifest["files"][checkpoint_file(spec.name)])
    learned -= weights(served, spec.weights or spec.parent)
    (start,) = served.rows(agents, id=served.rows(studies)[0].common_start_id)
    after = [served.host().claim().conf.task.agents[0] for _ in range(2)]
    (own,) = [each for each in after if each.name == spec.name]
    given = weights(served, own.weights or own.parent)
    assert abs(learned).max() > 1e-4
    np.testing.assert_allclose(given, weights(served, start.checkpoint) + learned, atol=1e-6)


def test_a_merge_is_a_trusted_unit_of_the_better_half_and_only_contenders_play_again():
    served = Served("CartPole-v1", NO_CORPUS | LONG | {"population.size": 6})
    hosts = [served.host() for _ in range(3)]
    served.run(*hosts, until=lambda _: served.status.generation)
    merge = served.rows(units, kind="merge")[0]
    ranked = [agent for agent in served.rows(agents, generation=1) if agent.slices]
    ranked.sort(key=lambda agent: agent.ranking["return"], reverse=True)
    assert not merge.shared
    assert {member["agent"] for member in merge.task["members"]} == {a.name for a in ranked[:3]}
    heats = [len(served.rows(evaluations, agent_id=agent.id)) for agent in ranked]
    assert min(heats[:2]) >= 2 and heats[2:] == [1] * 4


def test_a_merge_of_late_changes_is_their_mean_and_goes_no_further():
    alike = {"population.selection": False, "population.size": 4}
    served = Served("CartPole-v1", NO_CORPUS | LONG | alike)
    served.run(*(served.host() for _ in range(4)), until=lambda _: served.status.generation >= 1)
    merge = served.rows(units, kind="merge")[0]
    made = weights(served, merge.manifest["files"][checkpoint_file(merge.task["agent"])])
    members = [weights(served, each["changes"][-1][1]) for each in merge.task["members"]]
    np.testing.assert_allclose(made, np.mean(members, axis=0), atol=1e-6)


def test_learners_that_only_luck_tells_apart_keep_their_places():
    served = Served("toy_envs:Lock-v0", NO_CORPUS | LONG | {"population.size": 4})
    hosts = [served.host() for _ in range(4)]
    first = {row.place: row.hyperparameters for row in served.rows(learners)}
    served.run(*hosts, until=lambda _: served.status.generation >= 4)
    assert {row.place: row.hyperparameters for row in served.rows(learners)} == first


def test_with_only_a_time_limit_a_lone_agent_gets_rivals_and_the_leader_goes_first(monkeypatch):
    given = {"max_seconds": 1000, "corpus.enabled": False}
    monkeypatch.setattr(support, "TINY", {"learner.num_envs": 4, "learner.minibatch_size": 8})
    served = Served("MiniGrid-Empty-5x5-v0", given)
    population = served.rows(studies)[0].settings["population"]
    assert (population["size"], population["merge"]) == (8, False)
    places = []
    for _ in range(4):
        lease = (host := served.host()).claim()
        places.append(lease.conf.task.agents[0].name[-2:])
        host.finish(lease, seconds=20)
        served.server.work()
    assert places == ["a0"] * 4


@pytest.mark.parametrize(
    ("length", "is_behind", "goes_back"), [(9, True, True), (9, False, False), (500, True, False)]
)
def test_a_leader_goes_on_from_the_best_agent_only_if_its_metric_has_collapsed(
    length, is_behind, goes_back
):
    apart = {"population.merge": False, "population.metric": "length"}
    served = Served("CartPole-v1", NO_CORPUS | LONG | apart | {"population.eval_episodes": 8})
    hosts = [served.host() for _ in range(2)]
    served.run(*hosts, until=lambda _: served.status.generation >= 3)

    def collapse(study):
        (first,) = served.rows(agents, name="g2-a0")
        living = served.rows(agents, generation=study.row.generation)
        study.update(best_agent_id=first.id)
        study.connection.execute(learners.update().values(follows=None))
        agent_store.update(study, first.name, ranking={"length": 500, "return": 2})
        for agent in living:
            agent_store.update(study, agent.name, ranking={"length": length, "return": 1})
        schedule.restore_leader(study, [agent.id for agent in living if is_behind])
        follows = {one.place: one.follows for one in learner_store.of(study) if one.follows}
        assert follows == ({schedule.leading_place(study): first.id} if goes_back else {})

    served.write(collapse)


def test_a_result_is_validated_while_others_may_write(monkeypatch):
    served, validate, seen = Served("CartPole-v1", NO_CORPUS | LONG), assimilator.validate, []

    def watched(*arguments):
        other = sqlite3.connect("runs/kinlore.db", timeout=0)
        seen.append(other.execute("BEGIN IMMEDIATE"))
        other.close()
        return validate(*arguments)

    monkeypatch.setattr(assimilator, "validate", watched)
    (host := served.host()).finish(host.claim())
    assert len(seen) == 1


def test_a_child_starts_from_what_its_ranked_parent_has_learned_since():
    served = Served("CartPole-v1", NO_CORPUS | LONG | {"population.merge": False})
    host = served.host()
    while not served.rows(agents, name="g2-a0"):  # The first generation waits to be ranked.
        host.finish(host.claim())
    while not served.status.generation:
        served.server.finish(served.server.claim())
    (ranked,), (since,) = (served.rows(agents, name=name) for name in ("g1-a0", "g2-a0"))
    served.write(lambda study: learner_store.update(study, 1, follows=ranked.id))

    starts = [served.host().claim().conf.task.agents[0] for _ in range(2)]
    assert since.steps_lived > ranked.steps_lived
    (child,) = [spec for spec in starts if spec.name.endswith("a1")]
    assert (child.parent, child.start_env_steps) == (since.checkpoint, since.steps_lived)


def test_a_ranking_plays_as_many_episodes_as_keep_pace_with_learning(monkeypatch):
    monkeypatch.setattr(support, "TINY", {"learner.num_envs": 4, "learner.rollout_steps": 32})
    served = Served("CartPole-v1", NO_CORPUS | LONG | {"population.size": 2})
    hosts = [served.host() for _ in range(2)]
    served.run(*hosts, until=lambda _: served.status.generation)
    while served.rows(studies)[0].phase == "learn":
        hosts[0].finish(hosts[0].claim())

    def episodes(study, steps_a_second, unit_seconds):
        (agent, *_) = served.rows(agents, generation=study.open_generation)
        timed = KindEstimate(steps_per_second=agent.slices[-1]["steps"] / unit_seconds)
        study.update(
            measures=study.measures.having("learn", timed).plain(),
            time_spent={"evaluate": {"starting": 99, "acting": 1}},
            eval_steps=steps_a_second,
        )
        return ranking._ranking_episodes(study)

    def check(study):
        assert 8 < episodes(study, 3000, 4) < 128
        assert episodes(study, 6000, 4) == episodes(study, 3000, 8) >= 2 * episodes(study, 3000, 4)
        assert episodes(study, 400, 3600) == episodes(study, 400, 20) < 256
        assert (episodes(study, 1, 4), episodes(study, 10**9, 4)) == (8, 256)

    served.write(check)

import itertools

import pytest
from learning import assert_alike
from sqlalchemy import select
from support import Bench, learning_in

from kinlore import InputError
from kinlore.api.agent_file import from_workspace
from kinlore.base.seeds import TRAINING
from kinlore.coordinator.store import agent_store, corpus_store
from kinlore.coordinator.store.schema import discoveries, studies, units
from kinlore.corpus.discovery import unpack_discoveries
from kinlore.units.kinds.evaluate import EvaluateResult


def finished(*args, **kwargs):
    bench = Bench(*args, **kwargs)
    bench.run()
    assert bench.status.state == "done", bench.status.error
    return bench


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"env_steps": 5555, "population.size": 3, "population.group_size": 2},
        {"env_steps": 700, "population.generations": 5},
        {"corpus.enabled": False},
        {"corpus.scout_share": 0},
        {"corpus.scout_share": 1},
        {"corpus.share": False},
        {"plain_ppo": True},
    ],
)
def test_a_study_spends_its_budget_over_its_generations(settings):
    bench = finished(settings=settings)
    status, resolved = bench.status, bench.read(lambda study: study.settings)
    assert 0 <= status.budget - status.env_steps < resolved.population.size * 4
    assert status.generation == resolved.population.generations
    assert (
        status.scout_steps <= resolved.corpus.scout_share * status.budget * resolved.corpus.enabled
    )
    assert (status.best is None) == resolved.only_scouts


def test_the_smallest_budget_still_gives_an_agent():
    assert finished(settings={"env_steps": 1}).status.best.steps_lived == 4


def test_the_corpus_solves_what_the_same_agents_alone_do_not():
    settings = {"env_steps": 20_000, "learner.epochs": 4, "learner.lr": 3e-3}
    assert finished("toy_envs:Lock-v0", settings).status.best.success_rate == 1
    alone = finished("toy_envs:Lock-v0", settings | {"corpus.enabled": False}, path="alone").status
    assert (alone.best.success_rate, alone.corpus.discoveries) == (0, 0)


def test_agents_are_replaced_by_mutants_and_keep_their_lineage():
    bench = finished("CartPole-v1", {"population.size": 4, "population.merge": False})
    second = bench.read(lambda study: agent_store.of_generation(study, 2))
    parents = [
        bench.read(lambda study, a=a: agent_store.by_id(study, a.parents[0])) for a in second
    ]
    moved = [child.place != parent.place for child, parent in zip(second, parents, strict=True)]
    mutated = [c.hyperparameters != p.hyperparameters for c, p in zip(second, parents, strict=True)]
    assert moved == mutated
    assert sum(moved) == 1
    line = bench.read(lambda study: agent_store.lineage(study, agent_store.best(study)))
    assert line[0].name == "founder"
    assert all(a.steps_lived < b.steps_lived for a, b in itertools.pairwise(line))


@pytest.mark.parametrize("encoder", [None, "toy_encoders:Flat"])
def test_group_size_changes_results_by_rounding_alone(encoder):
    settings, weights = {"population.size": 3, "learner.network.encoder": encoder}, []
    for size in (1, 2):
        bench = finished(settings=settings | {"population.group_size": size}, path=str(size))
        weights.append(from_workspace(bench.workspace.path, None).network)
    assert [len(task.agents) for task in bench.tasks("learn")[-2:]] == [2, 1]
    assert_alike(*weights)


def test_every_unit_accounts_for_its_time():
    bench = finished(settings={"env_steps": 20_000})
    spent = bench.status.time_spent
    assert {"environment", "acting", "learning", "replaying", "saving"} < set(spent["learn"])
    assert {"environment", "searching"} < set(spent["scout"])
    assert {"environment", "replaying"} < set(spent["verify"])
    assert {"environment", "acting"} < set(spent["evaluate"])
    manifests = bench.read(lambda study: study.connection.scalars(select(units.c.manifest)).all())
    total = sum(seconds for phases in spent.values() for seconds in phases.values())
    assert total == pytest.approx(sum(manifest["seconds"] for manifest in manifests), abs=0.05)


def test_no_agent_is_scored_on_a_seed_that_was_trained_on():
    bench = finished("CartPole-v1")
    assert {
        d.seed in TRAINING for d in bench.read(lambda study: list(corpus_store.everything(study)))
    } == {True}
    assert not any(task.first_seed in TRAINING for task in bench.tasks("evaluate"))


@pytest.mark.parametrize(("share", "finders"), [(True, {"g1-a0", "g1-a1"}), (False, {"g1-a0"})])
def test_without_sharing_an_agent_sees_only_its_own_line(share, finders):
    bench = Bench(
        "CartPole-v1", {"corpus.share": share, "population.selection": False, "env_steps": 12_000}
    )
    lease = bench.run(until=learning_in(2))
    shown = unpack_discoveries(
        bench.coordinator.get_blob(lease.attempt, lease.conf.task.agents[0].corpus)
    )
    query = select(discoveries.c.finder).where(discoveries.c.seed.in_([d.seed for d in shown]))
    assert bench.read(lambda study: set(study.connection.scalars(query))) == finders


def test_a_larger_budget_extends_and_a_smaller_one_undoes_nothing():
    finished()
    status = finished(settings={"env_steps": 6000}).status
    assert (status.generation, round(status.env_steps, -2)) == (6, 6000)
    assert finished().status.env_steps == status.env_steps


def test_a_budget_raised_during_the_last_generation_is_spent_too():
    Bench().run(until=learning_in(3))
    assert round(finished(settings={"env_steps": 3500}).status.env_steps, -2) == 3500


def test_other_settings_under_the_same_name_are_refused_by_key():
    Bench()
    with pytest.raises(InputError, match=r"learner.lr: 0.001 in the study, 0.01 now\n  seed: 0"):
        Bench(settings={"learner.lr": 0.01, "seed": 4})


def test_a_chosen_info_key_is_logged_and_ranks_the_agents():
    settings = {
        "info_keys": ["place"],
        "population.metric": "place",
        "population.eval_episodes": 64,
    }
    bench = Bench(settings=settings)
    bench.run(until=learning_in(2))
    living = bench.read(lambda study: agent_store.of_generation(study, 1))
    places = [agent.ranking["place"] for agent in living]
    assert bench.read(agent_store.best).ranking["place"] == max(places) > min(places)


def test_a_metric_that_is_never_reported_fails_with_its_name():
    bench = Bench("CartPole-v1", {"population.metric": "success"})
    bench.run()
    assert "no episode ended with info['is_success']" in bench.status.error


def test_no_masked_action_is_played_in_scouting_learning_or_evaluation():
    assert finished("toy_envs:Masked-v0").status.corpus.discoveries
    assert finished(
        "toy_envs:Masked-v0", {"corpus.scout_share": 1}, path="scouts"
    ).status.corpus.discoveries


def test_lucky_episodes_are_recorded_but_not_imitated():
    bench = finished("Blackjack-v1", {"env_steps": 6000})
    assert bench.read(lambda study: study.baseline.has_chance)
    assert bench.status.corpus.discoveries
    assert not any(agent.corpus for task in bench.tasks("learn") for agent in task.agents)
    assert (
        finished("CartPole-v1", {"env_steps": 6000}, path="other")
        .tasks("learn")[-1]
        .agents[0]
        .corpus
    )


def test_where_random_play_often_gets_the_top_return_scouts_give_up_and_that_return_counts():
    status = finished(settings={"env_steps": 50_000, "env_kwargs.length": 3}).status
    assert status.scout_steps < 0.3 * status.budget
    assert status.corpus.best_return == 1


@pytest.mark.parametrize(
    ("merged_return", "start"), [(5, "g1-merged"), (2, "g1-merged"), (1, "g1-a3")]
)
def test_evaluation_decides_whether_the_merged_agent_lives(merged_return, start):
    bench = Bench("CartPole-v1", {"population.size": 4})
    returns = {"g1-a0": 0, "g1-a1": 2, "g1-a2": 3, "g1-a3": 4, "g1-merged": merged_return}
    while (
        lease := bench.run(
            until=lambda lease: lease.conf.task.kind == "evaluate" or learning_in(2)(lease)
        )
    ).conf.generation == 1:
        task = lease.conf.task
        scores = {
            name: {"return": (returns[name],) * task.episodes}
            for name in (task.agent, *task.rivals)
        }
        bench.coordinator.submit(
            lease.attempt, EvaluateResult(episodes=scores.pop(task.agent), rivals=scores)
        )
    expected = bench.read(lambda study: agent_store.find(study, start))
    assert lease.conf.task.agents[0].weights == expected.checkpoint
    merged = next(agent for agent in bench.status.population if agent.agent == "g1-merged")
    assert merged.parents == ("g1-a3", "g1-a2", "g1-a1", "g1-a0")


@pytest.mark.parametrize("code_changed", [False, True])
def test_a_claim_that_fails_replay_ends_the_corpus_unless_the_code_changed(code_changed):
    settings = {"env_steps": 6000}
    bench = Bench("CartPole-v1", settings)
    lease = bench.run(until=lambda lease: lease.conf.task.kind == "verify")
    if code_changed:
        with bench.workspace.database.writing() as connection:
            connection.execute(
                studies.update().values(fingerprint={"files": {"my_env.py": {"digest": "older"}}})
            )
        bench = Bench("CartPole-v1", settings)
        lease = bench.claim()
    rejected = bench.compute(lease).model_copy(update={"objections": ("it is false",)})
    bench.coordinator.submit(lease.attempt, rejected)
    bench.run()
    assert len(bench.status.warnings) == (not code_changed)
    assert bool(bench.tasks("learn")[-1].agents[0].corpus) == code_changed


@pytest.mark.parametrize(
    ("settings", "is_raised"),
    [
        ({"learner.lr": 1e-5}, True),
        ({"learner.lr": 1e-2}, False),
        ({"learner.lr": 1e-5, "population.selection": False}, False),
        ({"learner.lr": 1e-5, "population.mutate.lr": "fixed"}, False),
        ({"learner.lr": 1e-5, "learner.epochs": 1}, False),
    ],
)
def test_a_rate_under_which_the_policy_stands_still_is_raised_at_once(settings, is_raised):
    steady = {"population.replace_fraction": 0, "learner.epochs": 16, "corpus.enabled": False}
    bench = finished("CartPole-v1", steady | settings)
    first, second = (
        bench.read(lambda study, n=n: agent_store.find(study, f"g{n}-a0")).hyperparameters["lr"]
        for n in (1, 2)
    )
    assert second == pytest.approx(first * (10 if is_raised else 1))

from pathlib import Path

from fleet import Served
from sqlalchemy import select
from support import TINY, Bench, learning_in, submission_for

from kinlore.api.results import read_results
from kinlore.base.seeds import EVALUATION, RANKING
from kinlore.cli.results_text import describe_results
from kinlore.coordinator.store import agent_store
from kinlore.coordinator.store.schema import generations, units
from kinlore.units.kinds.evaluate import EvaluateResult


def run_with_returns(bench, returns, until=lambda lease: False):
    """Stand in for every evaluation with `returns(agent, task)`."""
    while lease := bench.run(until=lambda each: each.conf.task.kind == "evaluate" or until(each)):
        if (task := lease.conf.task).kind != "evaluate":
            return lease
        played = {
            name: {"return": (returns(name, task),) * task.episodes}
            for name in (task.agent, *task.rivals)
        }
        bench.coordinator.submit(
            lease.attempt, EvaluateResult(episodes=played.pop(task.agent), rivals=played)
        )
    return None


def lucky_in_rankings(agent, task):
    return 1.0 if task.first_seed in EVALUATION else 100.0 * (agent == "g1-a1")


def test_status_curves_and_results_never_show_the_score_that_won():
    bench = Bench()
    lease = run_with_returns(bench, lucky_in_rankings, learning_in(2))
    assert (bench.status.best.agent, bench.status.best.mean_return) == ("g1-a1", 1)
    bench.finish(lease)
    fresh = bench.run(until=lambda lease: getattr(lease.conf.task, "first_seed", 0) in EVALUATION)
    assert (bench.status.best.agent, bench.status.best.mean_return) == ("g1-a1", 1)
    bench.coordinator.submit(
        fresh.attempt, EvaluateResult(episodes={"return": (1.0,) * fresh.conf.task.episodes})
    )
    run_with_returns(bench, lucky_in_rankings)
    (group,) = read_results(Path("runs"), [])
    assert [value for _, value in group.studies[0].curve] == [1, 1, 1]
    assert "run high" not in describe_results([group])
    with bench.workspace.database.writing() as connection:
        connection.execute(generations.update().values(scalars={"best/return": 100}))
    assert "run high: study." in describe_results(read_results(Path("runs"), []))


def test_each_winner_is_scored_once_on_seeds_of_its_own():
    bench = Bench("CartPole-v1")
    bench.run()
    fresh = [task for task in bench.tasks("evaluate") if task.first_seed not in RANKING]
    winners = bench.read(lambda s: s.connection.scalars(select(generations.c.best_agent)).all())
    assert [(task.agent, task.rivals) for task in fresh] == [(name, {}) for name in winners]
    assert [task.episodes for task in fresh] == [4, 4, 16]
    assert len({task.first_seed for task in fresh if task.first_seed in EVALUATION}) == 3


def test_a_lucky_or_unlucky_final_score_changes_nothing_in_an_extension():
    def extended(final):
        def returns(agent, task):
            ranked = {"g1-a0": 2.0, "g1-a1": 3.0, "g1-merged": 1.0}.get(agent, 4.0)
            return final if task.first_seed in EVALUATION else ranked

        settings = {"env_steps": 1000, "population.generations": 1, "corpus.enabled": False}
        run_with_returns(Bench(settings=settings, path=str(final)), returns)
        bench = Bench(settings=settings | {"env_steps": 2000}, path=str(final))
        run_with_returns(bench, returns)
        born = bench.read(lambda study: agent_store.of_generation(study, 2))
        return bench.status.best.agent, [(agent.parents, agent.checkpoint) for agent in born]

    lucky = extended(1000.0)
    assert lucky == extended(-1000.0)
    assert lucky[0].startswith("g2-")


def test_a_merged_agent_plays_its_siblings_episodes_though_the_budget_grows_between():
    settings = {"corpus.enabled": False, "env_steps": 1000, "population.generations": 1}
    served = Served(settings=settings)
    host = served.host()
    host.work()
    assert served.write(lambda study: study.row.phase) == "screen"
    served.submit(submission_for("toy_envs:Corridor-v0", settings | {"env_steps": 2000}))
    *ranked, fresh = [unit.task for unit in served.rows(units, kind="evaluate")]
    assert ranked[-1]["agent"] == "g1-merged"
    assert len({(task["first_seed"], task["episodes"]) for task in ranked}) == 1
    assert fresh["first_seed"] in EVALUATION
    assert fresh["episodes"] == TINY["population.eval_episodes"]

import numpy as np
from support import Bench

from kinlore.coordinator.schedules import exploration
from kinlore.coordinator.store import corpus_store
from kinlore.coordinator.store.study import Study
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.random_baseline import Baseline


def solutions(seeds):
    return [Discovery(seed, np.full((20, 1), 2), 1.0) for seed in seeds]


def samples(bench, generations):
    with bench.workspace.database.writing() as connection:
        study, drawn = Study.by_id(bench.workspace, connection, bench.id), []
        corpus_store.add(study, solutions(range(1500)), "scout", "scout-0")
        for generation in range(generations):
            study.update(generation=generation)
            drawn.append([each.seed for each in corpus_store.to_imitate(study, 10_000, None)])
    return drawn


def test_learners_get_a_bounded_sample_and_in_time_the_whole_corpus():
    drawn = samples(Bench(), 60)
    assert all(len(set(seeds)) == 250 and seeds[0] == 1499 for seeds in drawn)
    assert set().union(*drawn) == set(range(1500))
    assert samples(Bench(name="beside it"), 1) == drawn[:1]


def test_examples_are_wanted_until_a_generation_has_enough_and_learning_waits_for_a_few():
    bench = Bench(settings={"env_steps": 10**6})
    with bench.workspace.database.writing() as connection:
        study, seen = Study.by_id(bench.workspace, connection, bench.id), []
        study.update(baseline=Baseline(threshold=0, plateau=True).plain())
        for seeds in (range(5), range(5, 6), range(6, 300)):
            corpus_store.add(study, solutions(seeds), "scout", "scout-0")
            seen.append((exploration.examples_wanted(study), exploration.learning_waits(study)))
        assert seen == [(91, True), (90, False), (0, False)]
        assert corpus_store.solved_seeds(study) == 300


def test_a_served_learner_waits_for_more_examples_only_while_they_are_cheap():
    bench = Bench(settings={"env_steps": 10**9})
    with bench.workspace.database.writing() as connection:
        study = Study.by_id(bench.workspace, connection, bench.id)
        study.update(asynchronous=True, baseline=Baseline(threshold=0, plateau=True).plain())
        corpus_store.add(study, solutions(range(6)), "scout", "scout-0")
        for each, waits in ((100_000, True), (1_000_000, False)):
            study.update(scout_steps=6 * each)
            assert exploration.learning_waits(study) == waits


def test_the_number_of_scouts_is_not_the_populations():
    bench = Bench(settings={"env_steps": 6000, "population.size": 1, "corpus.scouts": 3})
    bench.run(until=lambda lease: lease.conf.task.kind == "verify")
    assert len([task for task in bench.tasks("scout") if task.baseline]) == 3

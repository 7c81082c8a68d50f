"""Labels, ranks and curves of groups of seeds."""

import shutil
from pathlib import Path

import pytest
from support import CORRIDOR, Bench
from sweep import copy_study

from kinlore import InputError
from kinlore.api.results import read_results
from kinlore.base.formatting import number, percent
from kinlore.cli.results_text import describe_results
from kinlore.coordinator.reports.curves import Axes
from kinlore.coordinator.reports.verdicts import winners
from kinlore.coordinator.store.workspace import Workspace


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    bench = Bench(CORRIDOR, {"corpus.enabled": False}, tmp_path_factory.mktemp("model"))
    bench.run()
    bench.workspace.database.checkpoint()
    return bench.workspace.path


@pytest.fixture
def add(model):
    with Workspace(Path(shutil.copytree(model, "runs"))) as workspace:

        def add(name, changes, *scores, first_seed=1, **more):
            for seed, score in enumerate(scores, first_seed):
                copy_study(workspace, f"{name}-s{seed}", seed, changes, score, **more)

        yield add


def groups_of(*names, **options):
    return read_results(Path("runs"), names, **options)


def test_groups_are_labelled_by_what_differs_and_the_winner_is_named(add):
    add("slow", {"learner.lr": 1e-4, "learner.gamma": 0.5}, 10, 11, 12, 11)
    add("fast", {"learner.lr": 0.003, "learner.gamma": 0.5}, 20, 22, 21, 21)
    slow, fast = groups = groups_of("slow", "fast")
    assert (slow.label, fast.label) == ("learner.lr=0.0001", "learner.lr=0.003")
    assert (slow.rank, fast.rank, slow.gap.mean, fast.gap) == (2, 1, -10, None)
    assert slow.gap.interval[0] < -10 < slow.gap.interval[1] < 0
    text = describe_results(groups)
    assert (
        "learner.lr=0.003 has the best mean return, 21, and leads learner.lr=0.0001 by 10" in text
    )
    assert "chance" not in text
    add("near", {"learner.lr": 0.002, "learner.gamma": 0.5}, 15, 25)
    assert "may be chance" in winners(groups_of("near", "fast"))[0]
    assert groups_of("learner.lr=0.002, learner.gamma=0.5")[0].name == "near"


def test_a_metric_to_minimize_ranks_the_lowest_first(add):
    add("low", {"population.minimize": True, "learner.lr": 0.1}, 1, 1.1, 1.2)
    add("high", {"population.minimize": True, "learner.lr": 0.2}, 50, 51, 52)
    (sentence,) = winners(groups_of("low", "high"))
    assert sentence.startswith("learner.lr=0.1 has") and "chance" not in sentence


def test_other_problems_are_neither_pooled_nor_ranked(add):
    add("now", {}, 1, 2)
    add("old", {}, 9, first_seed=3, outdated=True)
    add("easy", {"env_kwargs.length": 2}, 8, 9)
    groups = groups_of("now", "old", "easy")
    assert [(g.seeds, g.rank) for g in groups] == [(2, None), (1, None), (2, None)]
    assert "environment=older" in groups[1].label and "length=2" in groups[2].label


def test_a_repeat_gets_its_name_and_a_file_gets_no_secret(add):
    add("a", {"env_kwargs.token": "secret-1"}, 1)
    add("b", {"env_kwargs.token": "secret-2"}, 2)
    add("c", {"env_kwargs.token": "secret-2"}, 3)
    assert groups_of("a", "b", "c")[2].label == "env_kwargs.token=secret-2 (c-s1)"
    labels = {group.label for group in groups_of("a", "b", "c", for_file=True)}
    assert len(labels) == 3 and "secret" not in str(labels)


def test_a_running_seed_is_in_the_curve_as_far_as_it_goes_but_not_in_the_final_score(add):
    add("a", {}, 30, 30)
    add("a", {}, 120, first_seed=3, generation=1)
    (group,) = groups_of("a")
    assert [round(point.mean) for _, point in group.curve[::2]] == [20, 30]
    assert (group.scores["return"].mean, group.seeds) == (30, 2)


def test_a_seed_that_never_mentioned_success_counts_as_none(add):
    add("a", {}, 1, success=1.0)
    add("a", {}, 0, first_seed=2)
    assert groups_of("a")[0].scores["success"].mean == 0.5


def test_any_metric_has_a_curve_against_steps_or_seconds(add):
    (group,) = groups_of(axes=Axes("hyperparameters/gamma", "seconds"))
    assert {point.mean for _, point in group.curve} == {0.99}
    assert 0 < group.curve[-1][0] <= group.seconds + 0.01
    with pytest.raises(InputError, match="Did you mean 'length'"):
        groups_of(axes=Axes("lenght"))


def test_nothing_short_of_perfect_is_shown_as_perfect():
    shares = {1: "100%", 0.998: "99.8%", 0.99996: ">99.9%", 1e-5: "<0.1%", 0: "0%", -0.25: "-25%"}
    assert {share: percent(share) for share in shares} == shares
    assert [number(x) for x in (0.9998, 99.97, 1.0, 1.0001)] == ["0.9998", "99.97", "1", "1"]

"""Design studies, on the real coordinator and runners."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import RNA
from design_envs import Ring
from fleet import PACKAGES, Served, altered
from support import Bench, StopAt, cli, cli_json

from kinlore.api.design_files import export_best
from kinlore.base.errors import InputError
from kinlore.config.design import problem_seeds
from kinlore.coordinator.store import corpus_store, design_store
from kinlore.coordinator.store.schema import design_records
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.edit.model import MOST_CHANGE, ProposalModel
from kinlore.corpus.edit.pool import varied
from kinlore.units.control import Stopped
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.kinds.edit import COUNTS_FILE
from kinlore.units.runners.run import run_unit

CODE, RNA_DESIGN = "design_envs:Code", "kinlore/RNADesign-v0"
DESIGN = {"objective": "discovery", "env_steps": 60_000}
ENDLESS = DESIGN | {"env_kwargs.solvable": False}


def finished(env, settings=DESIGN, path="runs"):
    bench = Bench(env, settings, path)
    bench.run()
    return bench


def is_edit(lease):
    return lease.conf.task.kind == "edit"


def test_a_study_ends_when_every_declared_problem_is_solved():
    bench = finished(CODE)
    status = bench.status
    assert (status.state, status.ended_by) == ("done", "solved")
    assert status.problems.plain() == {"total": 3, "solved": 3}
    assert status.env_steps < status.budget
    for suffix in ("csv", "jsonl", "fasta") * 2:  # An export may replace the last.
        assert export_best(Path("runs"), None, Path(f"best.{suffix}")) == (3, 3)
    rows = [json.loads(line) for line in Path("best.jsonl").read_text().splitlines()]
    assert [row["solution"] for row in rows] == ["".join(map(str, r["actions"])) for r in rows]
    assert [(row["seed"], row["return"]) for row in rows] == [(0, 10), (1, 10), (2, 10)]
    first = next(csv.DictReader(Path("best.csv").read_text().splitlines()))
    assert (first["name"], first["solved"]) == ("'=<b>code 0", "true")
    assert Path("best.fasta").read_text().splitlines()[1] == rows[0]["solution"]


def test_the_budget_is_exact_and_no_best_is_trimmed():
    bench = finished(CODE, ENDLESS | {"env_steps": 25_001, "corpus.max_discoveries": 4})
    assert (bench.status.env_steps, bench.status.ended_by) == (25_001, "env_steps")
    kept = bench.read(lambda study: list(corpus_store.everything(study)))
    assert sorted((found.seed, found.total) for found in kept) == [(0, 10), (1, 10), (2, 10)]


def test_problems_beyond_the_declared_are_refused():
    study = Bench(CODE, DESIGN).read(lambda study: study)
    with pytest.raises(InputError, match="seeds 0 to 2"):
        problem_seeds(study.settings.model_copy(update={"problems": (1, 7)}), study.facts)


@pytest.mark.parametrize("env", ["Ring", "HookedRing"])
def test_masked_actions_are_repaired_on_the_way_to_the_best_tour(env):
    status = finished(f"design_envs:{env}", DESIGN | {"stop_at": -Ring.SHORTEST}).status
    assert status.ended_by == "stop_at"
    assert status.corpus.best_return == pytest.approx(-Ring.SHORTEST)


@pytest.mark.parametrize(("kind", "goal"), [("box", -0.5), ("many", 0), ("flags", 0)])
def test_every_kind_of_action(kind, goal):
    settings = DESIGN | {"env_kwargs.kind": kind, "env_steps": 2400}
    assert finished("design_envs:Dials", settings).status.corpus.best_return >= goal


def test_a_hook_that_disagrees_with_the_steps_is_an_error():
    with pytest.raises(Exception, match="score_actions gave 1000"):
        finished("design_envs:Flattering")


def test_an_environment_that_does_not_replay_is_refused():
    assert "replays the same from a seed" in finished("design_envs:Unseeded").status.error


def test_the_order_of_results_and_a_stop_change_nothing():
    settings = ENDLESS | {"env_steps": 40_000}
    plain, mixed = finished(CODE, settings, "a"), Bench(CODE, settings, "b")
    while leases := list(filter(None, map(mixed.claim, range(4)))):
        for lease in reversed(leases):
            if is_edit(lease):
                with pytest.raises(Stopped):
                    run_unit(mixed.lay_out(lease).path, StopAt(1))
            mixed.finish(lease)

    def everything(study):
        found = [(d.seed, d.actions.tolist(), d.finder) for d in corpus_store.everything(study)]
        return found, {name: a.tolist() for name, a in design_store.model_arrays(study).items()}

    assert plain.read(everything) == mixed.read(everything)


def test_a_lost_pool_costs_only_its_unit():
    bench = Bench(CODE, DESIGN)
    lease = bench.run(until=is_edit)
    bench.read(lambda study: (study.blobs.path / lease.conf.task.pools).unlink())
    with pytest.raises(Exception, match="was lost"):
        bench.compute(lease)
    bench.run()
    assert bench.status.problems.solved == 3


def test_on_a_server_no_host_waits_for_another():
    served = Served(CODE, ENDLESS | {"env_steps": 10**6, "problems": 1})
    slow, quick, *more = (served.host(allowed_modules=["design_envs"]) for _ in range(7))
    assert slow.claim()
    for _ in range(3):
        quick.finish(quick.claim())
        served.server.work()
    assert served.status.generation >= 1
    for host in more:  # More than population.size.
        served.wait(1)
        assert host.claim()


def test_when_the_time_is_up_what_was_handed_in_still_counts():
    served = Served(CODE, DESIGN | {"max_seconds": 100})
    host, other = (served.host(allowed_modules=["design_envs"]) for _ in range(2))
    unfinished = other.claim()
    host.finish(host.claim())
    served.wait(200)
    assert not other.coordinator.progress(unfinished.attempt, 1)
    served.server.work()
    assert served.status.state == "done"
    assert served.status.problems.solved


def test_a_volunteer_designs_rna_with_no_permission_and_nothing_counts_unreplayed():
    targets = [{"name": "a long name/with a path", "structure": "..((((..((((....))))..)))).."}]
    served = Served(RNA_DESIGN, DESIGN | {"env_kwargs.targets": targets})
    lacking = served.host(packages={k: v for k, v in PACKAGES.items() if k != "ViennaRNA"})
    assert "ViennaRNA" in lacking.ask().reason
    packages = {"gymnasium": PACKAGES["gymnasium"], "ViennaRNA": RNA.__version__}
    liar, honest = (served.host(name, allowed_modules=[], packages=packages) for name in "lh")
    manifest, files = liar.compute(lease := liar.claim())
    assert lease.conf.settings.env_kwargs == {"targets": targets}
    files[DISCOVERIES_FILE] = altered(
        files[DISCOVERIES_FILE], lambda arrays: {"returns": arrays["returns"] + 1}
    )
    assert liar.hand_in(lease, manifest, files) is None
    served.server.work()
    assert (served.status.problems.solved, liar.status.credit) == (0, 0)
    assert not len(served.write(design_store.model_arrays)["keys"])
    honest.finish(lease := honest.claim())
    assert served.status.problems.solved == 0
    served.server.work()
    assert served.status.ended_by == "solved"
    (record,) = served.rows(design_records)
    assert record.attempt_id == lease.attempt
    assert RNA.fold(record.solution)[0] == targets[0]["structure"]
    assert honest.status.credit > 0


@pytest.mark.parametrize(
    ("file", "change"),
    [
        (DISCOVERIES_FILE, lambda arrays: {"seeds": arrays["seeds"] + 5}),
        (COUNTS_FILE, lambda arrays: {"wins": arrays["tries"] + 1}),
        (COUNTS_FILE, lambda arrays: {"tries": arrays["tries"] * np.inf}),
    ],
)
def test_impossible_reports_are_refused(file, change):
    host = Served(CODE, DESIGN).host(allowed_modules=["design_envs"])
    manifest, files = host.compute(lease := host.claim())
    files[file] = altered(files[file], change)
    assert host.hand_in(lease, manifest, files).cause == "false_result"


def test_one_report_moves_no_rate_far():
    rng, model = np.random.default_rng(0), ProposalModel()
    for _ in range(300):
        tries, before = 10 ** rng.uniform(0, 12), model.rate(1)
        model.merge({1: [tries, tries * rng.choice([0, 0, 0.01, 1])]})
        assert 1 / MOST_CHANGE - 1e-9 <= model.rate(1) / before <= MOST_CHANGE + 1e-9


def test_a_pool_keeps_the_best_and_drops_its_near_copies():
    tour, shuffled = np.arange(30), np.random.default_rng(0).permutation(30)
    found = [Discovery(0, a[:, None], 0) for a in (tour, np.roll(tour, 7), tour[::-1], shuffled)]
    assert varied(found) == [found[0], found[3]]


def test_from_a_file_of_targets_to_results_and_a_model_for_new_targets():
    Path("targets.fa").write_text(
        ">mine\n..((((..((((....))))..))))..\nANGNNNNNNNNNUUCGNNNNNNNNNNNN\n"
    )
    status = cli_json("train", "rna", "--workers", 1, "--set", "env_kwargs.targets=targets.fa")
    assert status["problems"] == {"total": 1, "solved": 1}
    Path("targets.fa").unlink()
    export_best(Path("runs"), None, Path("best.fasta"))
    header, sequence = Path("best.fasta").read_text().splitlines()
    assert header.startswith(">mine ")
    assert (sequence[0], sequence[12:16]) == ("A", "UUCG")
    cli("export", "model.safetensors")
    status = cli_json("train", "rna", "--workers", 1, "--from", "model.safetensors")
    assert status["problems"] == {"total": 5, "solved": 5}


def test_the_guides_example(monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "design.md").read_text(encoding="utf-8")
    Path("heaps.py").write_text(guide.partition("```python\n")[2].partition("```")[0])
    monkeypatch.syspath_prepend(".")
    status = finished("heaps:Heaps", DESIGN | {"problems": 5, "env_steps": 10**6}).status
    assert status.problems.plain() == {"total": 5, "solved": 5}

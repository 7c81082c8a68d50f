import csv
import io
from pathlib import Path
from statistics import fmean

import pytest
from support import Bench

from kinlore import InputError
from kinlore.api.plot import plot_results
from kinlore.api.results import read_results
from kinlore.api.tables import results_csv
from kinlore.coordinator.reports.csv_files import to_csv


def test_studies_are_grouped_over_seeds_and_unfinished_ones_do_not_count():
    for seed in (1, 2):
        Bench("CartPole-v1", {"seed": seed}, name=f"=$a_{{$-s{seed}").run()
    Bench("CartPole-v1", {"seed": 3}, name="=$a_{$-s3")
    Bench("CartPole-v1", {"plain_ppo": True}, name="baseline").run()
    seeds, baseline = groups = read_results(Path("runs"), [])
    finals = [study.scores["return"] for study in seeds.studies[:2]]
    assert (seeds.name, seeds.seeds, len(seeds.studies)) == ("=$a_{$", 2, 3)
    low, high = seeds.scores["return"].interval
    assert low < min(finals) < seeds.scores["return"].mean == fmean(finals) < max(finals) < high
    assert baseline.scores["return"].interval is None
    assert read_results(Path("runs"), [seeds.name])[0].studies == seeds.studies
    rows = list(csv.DictReader(io.StringIO(results_csv(groups).decode())))
    assert {row["group"] for row in rows} == {"'=$a_{$", "baseline"}
    assert plot_results(groups, Path("plot.svg")).startswith(b"<?xml")
    with pytest.raises(InputError, match="Did you mean 'baseline'"):
        read_results(Path("runs"), ["basline"])


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1"])
def test_a_name_like_a_formula_stays_text_and_numbers_stay_numbers(name):
    rows = list(csv.reader(io.StringIO(to_csv(["a", "b"], [{"a": name, "b": -1.5}]).decode())))
    assert rows[1] == [f"'{name}", "-1.5"]

"""`bench`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kinlore.base.errors import InputError
from kinlore.base.formatting import number
from kinlore.base.sizes import size
from kinlore.base.tables import table
from kinlore.cli.options import DEFAULT_WORKSPACE, AsJson, WorkspaceDir
from kinlore.cli.output import emit, say

if TYPE_CHECKING:
    from kinlore.api.supervised.pricing import SuiteRun

_BAR_WIDTH = 30


def bench(
    price: Annotated[float | None, Option(metavar="USD", help="What this hardware costs.")] = None,
    device: Annotated[str, Option(metavar="D", help="cpu, cuda or cuda:N.")] = "cpu",
    quick: Annotated[bool, Option("--quick", help="The same models on little data.")] = False,
    workers: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Models at once.", show_default="one for each core"),
    ] = None,
    csv: Annotated[
        Path | None,
        Option(metavar="FILE", help="Where to save the run.", show_default="in DIR/bench"),
    ] = None,
    compare: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Compare saved runs, and train nothing. Give it for each."),
    ] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Train a fixed suite of 30 models, to tell what this computer is worth."""
    from kinlore.api.supervised import pricing
    from kinlore.base.outputs import check_output, write_output

    pricing.check_price(price)
    if compare:
        runs = [pricing.from_csv(file) for file in compare]
        if len(suites := {f"{run.suite} with {len(run.models)} models" for run in runs}) > 1:
            raise InputError(f"Only runs of one suite compare, not {' and '.join(sorted(suites))}.")
        emit({"runs": [run.plain() for run in runs]}, _comparison(runs), as_json)
        return
    if csv:
        check_output(csv, "bench")
    elif workspace.exists() and not workspace.is_dir():
        raise InputError(f"Cannot save the run in {workspace}: it is not a folder.")
    from kinlore.api.supervised.suite_run import run_suite

    run = run_suite(price, device, workers, quick)
    emit(run.plain(), f"{_models(run)}\n\n{_comparison([run])}", as_json)
    if csv is None:
        csv = workspace / "bench" / time.strftime("%Y-%m-%d-%H%M%S.csv")
        csv.parent.mkdir(parents=True, exist_ok=True)
    write_output(csv, "bench", pricing.to_csv(run))
    say(f"Saved {csv}. To compare machines: kinlore bench --compare FILE --compare FILE")


def _bar(value: float, most: float) -> str:
    return "█" * max(1, round(_BAR_WIDTH * value / most))


def _models(run: "SuiteRun") -> str:
    longest = max(model.seconds for model in run.models)
    rows = [["model", "parameters", "size", "loss", "seconds", ""]]
    for model in run.models:
        row = [model.name, f"{model.parameters:,}", size(model.bytes), f"{model.loss:.3f}"]
        rows.append([*row, f"{model.seconds:.2f}", _bar(model.seconds, longest)])
    return table(rows)


def _comparison(runs: "Sequence[SuiteRun]") -> str:
    best = max(run.models_per_minute for run in runs)
    rows = [["hardware", "seconds", "s/model", "USD", "models/min/USD", "models/min", ""]]
    for run in sorted(runs, key=lambda run: -run.models_per_minute):
        own = run.hardware
        name = f"{own.processor if own.device == 'cpu' else own.device}, workers: {own.workers}"
        pace, value = run.models_per_minute, run.models_per_minute_per_usd
        figures = (run.total_seconds, run.seconds_per_model, run.price_usd, value, pace)
        rows.append([name, *map(number, figures), _bar(pace, best) * (len(runs) > 1)])
    return table(rows)

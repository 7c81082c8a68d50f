"""Supervised models, and the suite that prices a computer."""

import copy
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import httpx
import numpy as np
import pytest
import torch
from plain_loop import plain_loop
from support import ROOT, cli, cli_json, status_of, wait_until
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from kinlore import DataPipelineManager, InputError, WorkError
from kinlore.api.supervised import pricing
from kinlore.coordinator.store.workspace import Workspace
from kinlore.web.server import answering, create_dashboard, listen

INPUTS = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
CLASSES, VALUES = (INPUTS[:, 0] > 0).long() * 2, INPUTS.sum(1)


def test_the_digits_example_passes_95_percent_and_each_loss_is_a_plain_loops():
    script = runpy.run_path(str(ROOT / "examples" / "digits.py"), run_name="__main__")
    data, held = (
        (torch.tensor(script[f"{part}_x"]).float(), torch.tensor(script[f"{part}_y"]))
        for part in ("train", "held")
    )
    for name, model in script["models"].items():
        expected = plain_loop(model, data, held, functional.cross_entropy, 20, 5e-3)
        assert script["report"][name].loss == pytest.approx(expected, abs=1e-5)
    best = script["best"]
    assert float((best.model(held[0]).argmax(1) == held[1]).double().mean()) == best.accuracy > 0.95
    stored = [
        file for file in Path("runs").rglob("*") if file.is_file() and file.stat().st_size > 400_000
    ]
    assert [file.parts[1] for file in stored] == ["blobs"]  # The data, once.


class Breaks(nn.Linear):
    def forward(self, inputs):
        if self.training:
            raise ZeroDivisionError("it broke")
        return super().forward(inputs)


def test_a_model_that_fails_does_not_stop_the_rest_and_all_are_shown():
    manager = DataPipelineManager(TensorDataset(INPUTS, VALUES), (INPUTS.numpy(), VALUES.numpy()))
    line = nn.Linear(4, 1)
    before = line.weight.clone()
    manager.add_model("<b>line", line, loss="mse", epochs=3, lr=0.1)
    manager.add_model("breaks", Breaks(4, 1), loss="l1")
    manager.add_model("wild", nn.Linear(4, 1), loss=lambda out, _: out.sum() / 0, epochs=2)
    manager.add_model("long", nn.LazyLinear(1), loss="mse", epochs=300, lr=0.1)
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        manager.add_model(
            "scripted", torch.jit.script(copy.deepcopy(line)), loss="mse", epochs=3, lr=0.1
        )
        report = manager.run(workers=1)
    column = INPUTS, VALUES[:, None]
    expected = plain_loop(copy.deepcopy(line), column, column, functional.mse_loss, 3, 0.1)
    assert (report["<b>line"].loss, report["<b>line"].parameters) == (pytest.approx(expected), 5)
    assert line.weight.equal(before)
    assert report["scripted"].loss == pytest.approx(expected)
    assert report["long"].model.weight.detach().numpy() == pytest.approx(np.ones((1, 4)), abs=0.01)
    assert [result.cause for result in report.values()] == [
        None,
        "env_error",
        "diverged",
        None,
        None,
    ]
    with pytest.raises(WorkError, match="it broke"):
        _ = report["breaks"].model
    assert (status_of().state, status_of().models[0].name) == ("done", "long")  # The longest first.
    assert "failed: env_error" in cli("status").stdout
    assert len(cli_json("search", "kind:fit AND model:breaks AND broke", "--in", "attempts")) == 1
    with (
        Workspace(Path("runs")) as workspace,
        listen("127.0.0.1", 0) as listening,
        answering(create_dashboard(workspace, public=False), listening),
    ):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/studies"
        assert (
            "models-" in httpx.get(url).text,
            "&lt;b&gt;line" in httpx.get(f"{url}/1").text,
        ) == (True, True)
    assert not any(b"cloudpickle" in f.read_bytes() for f in Path("runs").rglob("*") if f.is_file())


SCRIPT = """
import time, torch, kinlore

class Slow(torch.nn.Sequential):
    def forward(self, inputs):
        if self.training and len(inputs) == 64:
            print(file=open("batches.txt", "a"))
            time.sleep(0.02)
        return super().forward(inputs)

torch.manual_seed(0)
inputs = torch.randn(64, 2)
manager = kinlore.DataPipelineManager((inputs, inputs.sum(1)))
manager.add_model("slow", Slow(torch.nn.Dropout(), torch.nn.Linear(2, 1)), loss="mse", epochs=150)
print(manager.run(1)["slow"].loss)
"""


def test_the_same_script_resumes_after_a_stop_or_a_kill_to_the_same_losses():
    def start():
        return subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE)

    def batches():
        return Path("batches.txt").stat().st_size

    Path("script.py").write_text(SCRIPT)
    Path("batches.txt").touch()
    for stop, after in (("terminate", 40), ("kill", 60)):
        process = start()
        wait_until(lambda after=after: batches() > after)
        getattr(process, stop)()
        process.communicate()
    cut_at, resumed = batches(), start().communicate()[0]
    assert batches() - cut_at <= 120  # Of 150, and a few in each trial.
    torch.manual_seed(0)
    inputs = torch.randn(64, 2)
    data, slow = (inputs, inputs.sum(1, True)), nn.Sequential(nn.Dropout(), nn.Linear(2, 1))
    assert float(resumed) == pytest.approx(plain_loop(slow, data, data, functional.mse_loss, 150))


def test_a_changed_model_is_trained_again_and_an_unchanged_one_is_not(capsys):
    def run(**models):
        manager = DataPipelineManager((INPUTS, CLASSES))
        for name, model in models.items():
            manager.add_model(name, model)
        return {name: result.seconds for name, result in manager.run(1).items()}

    same, redrawn, bent = (nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU()) for _ in range(3))
    first = run(same=same, redrawn=redrawn, bent=bent, fails=Breaks(4, 3))
    bent[1].negative_slope = 0.5
    second = run(same=same, redrawn=same, bent=bent)
    assert [second[name] == first[name] for name in second] == [True, False, False]
    assert len(status_of().models) == 3
    assert len(cli_json("search", "model:same", "--in", "attempts")) == 1
    assert "['redrawn'] from the start" in capsys.readouterr().err


PACKAGE = {
    "__init__.py": "from . import blocks",
    "blocks.py": "import threading, parts\nfrom torch import nn\nLOCK = threading.Lock()\n"
    "def head(i, o):\n    return nn.Linear(i, o)\n"
    "def bend(x):\n    from .late import SCALE\n    return SCALE * parts.blocks.squash(x)\n"
    "def squash(x):\n    return x.tanh()\n",
    "late.py": "SCALE = 2",
}
USES_IT = """
import functools, torch, parts
from parts.blocks import head
@functools.lru_cache
def shift():
    return 1
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = head(4, 3)
    def forward(self, x):
        return parts.blocks.bend(self.net(x + shift()))
class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 100
    def __getitem__(self, row):
        return parts.blocks.squash(INPUTS[row] + torch.randn(4)), CLASSES[row]
"""


def test_code_from_the_users_package_and_a_random_dataset_reach_a_slot(
    tmp_path_factory, monkeypatch
):
    (package := tmp_path_factory.mktemp("elsewhere") / "parts").mkdir()
    for name, text in PACKAGE.items():
        (package / name).write_text(text)
    monkeypatch.syspath_prepend(package.parent)
    exec(USES_IT, names := {"__name__": "notebook", "INPUTS": INPUTS, "CLASSES": CLASSES})
    model, dataset = names["Net"](), names["Noisy"]()
    manager = DataPipelineManager(dataset, (INPUTS, CLASSES))
    manager.add_model("m", model, epochs=3, lr=0.1)
    result = manager.run(1)["m"]
    expected = plain_loop(model, dataset, (INPUTS, CLASSES), functional.cross_entropy, 3, 0.1)
    assert (result.error, result.loss) == (None, pytest.approx(expected))


@pytest.mark.parametrize(
    ("data", "held", "message"),
    [
        ((INPUTS[:0], CLASSES[:0]), None, "inputs of train_data are empty"),
        (TensorDataset(INPUTS[:0], CLASSES[:0]), None, "are empty"),
        ((INPUTS, CLASSES[1:]), None, "100 inputs, but 99 targets"),
        (
            (INPUTS, CLASSES),
            (INPUTS.log(), CLASSES),
            "validation_data hold NaN or infinity, first in row 0",
        ),
        (
            (INPUTS, CLASSES),
            (INPUTS[:, 1:], CLASSES),
            r"\(100, 4\), and those of validation_data \(100, 3\)",
        ),
        (([[1], [1, 2]], [0, 1]), None, "one shape"),
        ((INPUTS, ["cat"] * 100), None, "array of numbers"),
        (INPUTS, None, "a Dataset or a pair"),
    ],
)
def test_bad_data_is_named(data, held, message):
    with pytest.raises(InputError, match=message):
        DataPipelineManager(data, held)


@pytest.mark.parametrize(
    ("name", "model", "options", "message"),
    [
        ("good", nn.Linear(4, 3), {}, "'good' has been added already"),
        ("m", nn.Linear(5, 3), {}, r"'m' cannot take inputs of shape \(64, 4\).*\(3, 5\)"),
        ("m", nn.Linear(4, 2), {}, r"'m' gives outputs of shape \(64, 2\).*\(64,\).*from 0 to 2"),
        ("m", nn.Linear(4, 3), {"loss": "mse"}, r"\(64, 3\).*targets of shape \(64,\)"),
        ("m", nn.Linear(4, 3), {"loss": "mes"}, "Did you mean 'mse'"),
        ("m", nn.Linear(4, 3), {"epochs": 0}, "epochs must be"),
        ("m", nn.Linear(4, 3), {"lr": float("nan")}, "lr must be"),
        ("m", nn.Linear(4, 3), {"seed": True}, "seed must be a whole number"),
        ("m", nn.Linear(4, 3), {"epochs": np.int64(2), "batch_size": 0.5}, "batch_size must be"),
        ("m", nn.Linear(4, 3), {"loss": nn.MSELoss}, r"MSELoss\(\)"),
        ("m", nn.Identity(), {}, "no parameter to train"),
        ("m", nn.Linear, {}, "must be an nn.Module"),
    ],
)
def test_a_bad_model_is_named_before_anything_trains(name, model, options, message):
    manager = DataPipelineManager((INPUTS, CLASSES))
    manager.add_model("good", nn.Linear(4, 3))
    with pytest.raises(InputError, match=message):
        manager.add_model(name, model, **options)
        manager.run()
    assert not Path("runs").exists()


def test_the_arithmetic_of_a_published_case():
    hardware = dict.fromkeys(pricing.Hardware.model_fields, "1")
    models = [{"name": "m", "parameters": 1, "bytes": 4, "seconds": 1588.71 / 30, "loss": 0}] * 30
    run = pricing.SuiteRun(
        suite="v1", hardware=hardware, price_usd=304, total_seconds=1588.71, models=models
    )
    assert (round(run.seconds_per_model, 3), round(run.models_per_minute, 5)) == (52.957, 1.13299)
    assert round(run.models_per_minute_per_usd, 6) == 0.003727
    Path("saved.csv").write_bytes(pricing.to_csv(run).replace(b",", b";"))
    assert pricing.from_csv(Path("saved.csv")) == run
    Path("saved.csv").write_text(Path("saved.csv").read_text().replace(".", ","))
    assert pricing.from_csv(Path("saved.csv")) == run
    Path("two.csv").write_text(Path("saved.csv").read_text().replace("1588,71", "99", 1))
    with pytest.raises(InputError, match="must hold one run"):
        pricing.from_csv(Path("two.csv"))
    Path("saved.csv").write_text(Path("saved.csv").read_text().replace("1588,71", "long"))
    with pytest.raises(InputError, match="column 'total_seconds' cannot hold 'long'"):
        pricing.from_csv(Path("saved.csv"))


def test_bench_trains_thirty_different_models_and_compares_saved_runs():
    assert "above 0" in cli("bench", "--price", 0, code=2).stderr
    run = cli_json("bench", "--quick", "--price", 100, "--workers", 1)
    assert len({model["parameters"] for model in run["models"]}) == 30
    assert run["models_per_minute_per_usd"] == pytest.approx(18 / run["total_seconds"])
    (saved,) = Path("runs/bench").iterdir()
    assert cli_json("bench", "--compare", saved)["runs"] == [run]
    Path("other.csv").write_text(saved.read_text().replace("v1-quick", "v1"))
    assert "one suite" in cli("bench", "--compare", saved, "--compare", "other.csv", code=2).stderr
    assert "not a run" in cli("bench", "--compare", "toy_envs.py", code=2).stderr

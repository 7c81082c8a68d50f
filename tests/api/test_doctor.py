"""`kinlore doctor`."""

import contextlib
import json

import pytest
import torch
import typer
from elsewhere import DEVICE, elsewhere
from support import recipe_for

from kinlore import InputError, WorkError
from kinlore.api import doctor as api
from kinlore.base import nvidia
from kinlore.cli.host_commands import doctor
from kinlore.learn import device
from kinlore.units.control import Control
from kinlore.units.runners import doctor as runner
from kinlore.units.runners import gpu_check
from kinlore.worker import host_info

pytestmark = pytest.mark.filterwarnings("ignore:.*to a meta parameter")


@pytest.fixture
def one_card(monkeypatch):
    card = nvidia.Card(63, "Simulated", 2**31, 6.1, "GPU-0", None)
    monkeypatch.delenv(nvidia.VISIBLE, raising=False)
    monkeypatch.setattr(nvidia, "visible_cards", lambda: [card])
    monkeypatch.setattr(nvidia, "driver_cuda_version", lambda: 12.6)
    monkeypatch.setattr(nvidia, "usage", lambda card: {"gpu_percent": 87})


@pytest.fixture
def simulated(one_card, monkeypatch):
    """The checks run in this process, where the card is the simulated device."""
    mode = None

    def check_in_slot(check, variables, **more):
        nonlocal mode
        with elsewhere() if check == "gpu_test" else contextlib.nullcontext() as mode:
            return runner.answer({"check": check} | more, Control())

    def choose(recipe, agents):
        return device.Compute(DEVICE, hosts_twin=True, capture=mode and mode.capture)

    monkeypatch.setattr(api, "check_in_slot", check_in_slot)
    monkeypatch.setattr(host_info, "check_in_slot", check_in_slot)
    monkeypatch.setattr(device, "choose", choose)
    monkeypatch.setattr(device, "try_first_gpu", lambda: None)
    monkeypatch.setattr(gpu_check, "_SAMPLE_SECONDS", 0.001)
    monkeypatch.setattr(gpu_check, "_LAYOUTS", range(4))
    for name in ("_COMPARED", "_ON_GPU", "_ON_CPU"):
        monkeypatch.setattr(gpu_check, name, gpu_check._Workload(1, 2, 16))


def test_it_tries_each_card_and_the_study_in_a_slot(one_card, capsys):
    doctor("cartpole", ["learner.device=cpu"], as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert (report["can_run"]["learn"], report["can_run"]["gpu"]) == (True, False)
    assert "PyTorch" in report["gpus"][0]["problem"] and "pip install" in report["gpus"][0]["fix"]
    assert (report["fused"]["problem"], report["study"]["path"]) == (None, "fused")


@pytest.mark.parametrize(
    ("settings", "path", "reason"),
    [
        ({"learner.device": "cpu", "learner.network.memory": 8}, "pytorch", "has memory"),
        ({"learner.device": "cuda:63"}, None, "learner.device is cuda:63, but"),
    ],
)
def test_it_says_why_a_study_takes_its_path(settings, path, reason):
    found = runner.learning_path(recipe_for("CartPole-v1", settings))
    assert found.path == path and reason in found.reason


def test_a_sound_card_passes_the_gpu_test(simulated, capsys):
    doctor(gpu_test=True)
    shown = capsys.readouterr().out
    for words in ("passed", "steps/s", "87%", "the rollout step and the update are captured"):
        assert words in shown


def test_a_card_that_learns_wrongly_fails_the_gpu_test(simulated, monkeypatch, capsys):
    sqrt = torch.sqrt
    monkeypatch.setattr(torch, "sqrt", lambda x, out: sqrt(x if x.is_cpu else 1.3 * x, out=out))
    with pytest.raises(typer.Exit) as ending:
        doctor(gpu_test=True)
    assert ending.value.exit_code == 1
    assert "its update differs from the CPU's by" in capsys.readouterr().out


def test_a_card_that_crashes_the_gpu_test_is_reported(simulated, monkeypatch, tmp_path):
    def crash(*_):
        raise WorkError("Traceback\nCUDA error: an illegal instruction", "gpu_fault")

    monkeypatch.setattr(api, "check_in_slot", crash)
    report = api.examine(tmp_path / "not/yet/made", gpu_test=True)
    assert "illegal instruction" in report.gpus[0].problem and not report.can_run["gpu"]


def test_bad_requests_are_named(monkeypatch):
    monkeypatch.setenv(nvidia.VISIBLE, "")
    with pytest.raises(InputError, match="no GPU to test: CUDA_VISIBLE_DEVICES is ''"):
        doctor(gpu_test=True)
    with pytest.raises(InputError, match="--set needs a study"):
        doctor(assignments=["seed=1"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_real_card_passes_the_gpu_test(tmp_path):
    for gpu in api.examine(tmp_path, gpu_test=True).gpus:
        assert (gpu.problem, gpu.test.remark) == (None, None) and gpu.test.steps_per_second > 0

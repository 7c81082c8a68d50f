"""Choosing a card, against a simulated driver."""

import ctypes
import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
from support import recipe_for

from kinlore import InputError
from kinlore.base import nvidia
from kinlore.learn.backend import for_learning
from kinlore.worker import gpus, host_info

UUIDS = [f"GPU-{uuid.UUID(digits * 16)}" for digits in ("a0", "a1", "b2")]


@pytest.fixture
def driver(monkeypatch):
    """Three cards. A handle is a card's number, or 10 more for a MIG instance on it."""
    driver = SimpleNamespace(names=["Slow"] * 3, error=None, cuda_order=[])

    def open_cuda(name):
        def put(pointer, value):
            pointer.contents.value = value

        return SimpleNamespace(
            cuInit=lambda flags: not driver.cuda_order,
            cuDeviceGetCount=lambda count: put(count, len(driver.cuda_order)),
            cuDeviceGet=lambda device, ordinal: put(device, driver.cuda_order[ordinal]),
            cuDeviceGetUuid=lambda raw, device: setattr(
                raw, "raw", uuid.UUID(UUIDS[device.value][4:]).bytes
            ),
        )

    for name, answer in {
        "GetCount": lambda: len(driver.names),
        "GetHandleByIndex": int,
        "GetHandleByUUID": lambda name: 12,
        "GetDeviceHandleFromMigDeviceHandle": lambda handle: handle - 10,
        "GetName": lambda handle: driver.names[handle % 10],
        "GetUUID": lambda handle: UUIDS[handle % 10],
        "GetCudaComputeCapability": lambda handle: (8, [0, 6, 9][handle]),
        "GetMemoryInfo": lambda handle: SimpleNamespace(total=handle + 1, used=handle, free=1),
        "GetUtilizationRates": lambda handle: SimpleNamespace(gpu=50),
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answer)
    monkeypatch.setattr(nvidia, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": open_cuda}))
    monkeypatch.setattr(nvidia, "_driver_error", lambda: driver.error)
    monkeypatch.setattr(nvidia, "_cuda_uuids", nvidia._cuda_uuids.__wrapped__)
    monkeypatch.setattr(nvidia, "_PCI_DEVICES", Path("pci"))
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "CUDA" not in k})
    return driver


def given_to_slots():
    return {gpu.index: gpus.only(gpu) for gpu in gpus.list_gpus()}


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("2,1", {2: "2", 1: "1"}),
        (" 1, 2", {1: "1", 2: "2"}),
        ("0,2,-1,1", {0: "0", 2: "2"}),
        ("1,7,2", {1: "1"}),
        (f"{UUIDS[2]},GPU-a1", {2: UUIDS[2], 1: "GPU-a1"}),
        ("MIG-1234", {0: "MIG-1234"}),
        *((none, {}) for none in ("", "-1", "NoDevFiles", "1,1", "GPU-a", "GPU-ff", "3")),
    ],
)
def test_slots_stay_inside_the_visible_devices(driver, visible, expected):
    os.environ[nvidia.VISIBLE] = visible
    assert given_to_slots() == {index: {nvidia.VISIBLE: own} for index, own in expected.items()}
    assert [gpus.index_of(n) for n in range(len(expected) + 1)] == [*expected, None]
    assert gpus.only(None) == {nvidia.VISIBLE: "-1"}


def test_a_mig_instance_has_its_own_memory_and_its_cards_capability(driver):
    os.environ[nvidia.VISIBLE] = "MIG-1234"
    assert [(gpu.memory, gpu.capability) for gpu in gpus.list_gpus()] == [(13, 8.9)]
    assert gpus.sample_gpu(0)["gpu_used"] == 12


def test_cards_of_several_models_count_in_cudas_order(driver):
    driver.names[2], driver.cuda_order = "Fast", [2, 0, 1]
    assert host_info.gpu_named("cuda").name == "Fast"
    assert given_to_slots()[2] == {nvidia.ORDER: "PCI_BUS_ID", nvidia.VISIBLE: "2"}
    os.environ[nvidia.VISIBLE], driver.cuda_order = "0", [2]
    assert given_to_slots() == {2: {nvidia.VISIBLE: "0"}}
    os.environ[nvidia.ORDER] = "PCI_BUS_ID"
    assert given_to_slots() == {0: {nvidia.VISIBLE: "0"}}


@pytest.mark.parametrize(("visible", "number", "entry"), [(None, 0, "0"), ("1,0", 1, "0")])
def test_boincs_device_number_counts_in_cudas_order(driver, visible, number, entry):
    os.environ |= {nvidia.VISIBLE: visible} if visible else {}
    driver.names[2], driver.cuda_order = "Fast", [2]
    assert gpus.confine_to(number) == 2
    assert given_to_slots() == {2: {nvidia.VISIBLE: entry}} and nvidia.ORDER not in os.environ


def test_a_card_outside_the_visible_devices_is_refused_by_name(driver):
    os.environ[nvidia.VISIBLE] = "2"
    with pytest.raises(InputError, match="no GPU 0: CUDA_VISIBLE_DEVICES=2 allows only 2"):
        host_info.working_gpus([0])
    with pytest.raises(InputError, match="only cuda:0"):
        host_info.gpu_named("cuda:2")
    os.environ[nvidia.VISIBLE] = ""
    with pytest.raises(InputError, match="hides every card"):
        host_info.working_gpus([0])


def test_a_card_that_is_present_but_not_listed_has_a_reason(driver):
    os.environ[nvidia.VISIBLE] = "5"
    assert "is '5', which names no card" in nvidia.why_none_visible()
    driver.error = pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    assert "version mismatch" in nvidia.why_none_visible()
    driver.error = pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert nvidia.why_none_visible() is None
    Path("pci/card").mkdir(parents=True)
    Path("pci/card/vendor").write_text("0x10de\n")
    Path("pci/card/class").write_text("0x030200\n")
    assert "driver does not answer" in nvidia.why_none_visible()


@pytest.mark.parametrize("name", ["CartPole-v1", "toy_envs:Dot-v0"])
def test_auto_says_why_it_leaves_a_card_alone_unless_it_was_hidden(driver, name, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.cuda.is_built", lambda: False)
    monkeypatch.setattr("runpy.run_path", lambda file: {"__version__": "2.13.0+cpu", "cuda": None})
    assert "was built without CUDA" in for_learning(recipe_for(name), 1).remark
    os.environ[nvidia.VISIBLE] = ""
    assert for_learning(recipe_for(name), 1).remark is None


@pytest.mark.parametrize(
    ("build", "runs", "fails"),
    [
        ("sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", (5.2, 6.1, 8.9, 9.0), (3.5, 10.0, 12.0)),
        ("sm_75 sm_86 sm_100 sm_120 compute_120", (7.5, 8.9, 10.3, 13.0), (6.1, 7.0, 8.0, 11.0)),
        ("sm_100a compute_120f gfx90a", (10.0, 12.1), (10.3, 13.0, 9.0)),
    ],
)
def test_a_build_runs_on_the_cards_that_it_has_code_for(build, runs, fails):
    assert tuple(c for c in runs + fails if nvidia.has_code_for(build.split(), c)) == runs

"""NVIDIA cards as their driver reports them, without PyTorch."""

import contextlib
from functools import cache
from typing import Any

import pynvml

from kinlore.units.protocol import Gpu

# PyTorch's builds: the oldest driver's CUDA version, and the compute capabilities that each has.
_BUILDS = (("torch", "cu130", 13.0, 7.5, 1000.0), ("torch<2.15", "cu126", 12.0, 5.0, 9.9))


@cache
def _has_driver() -> bool:
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return True
    return False


def list_gpus() -> list[Gpu]:
    found = []
    for index in range(pynvml.nvmlDeviceGetCount() if _has_driver() else 0):
        with contextlib.suppress(pynvml.NVMLError):
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
            name, total = pynvml.nvmlDeviceGetName(card), pynvml.nvmlDeviceGetMemoryInfo(card).total
            found.append(Gpu(index=index, name=name, memory=total, capability=major + minor / 10))
    return found


def sample_gpu(index: int | None) -> dict[str, Any]:
    """Return a sample's fields for the card, as far as its driver gives them."""
    fields = {}
    if index is not None and _has_driver():
        with contextlib.suppress(pynvml.NVMLError):
            card = pynvml.nvmlDeviceGetHandleByIndex(index)
            memory = pynvml.nvmlDeviceGetMemoryInfo(card)
            fields = {"gpu_used": memory.used, "gpu_free": memory.free}
            fields["gpu_percent"] = pynvml.nvmlDeviceGetUtilizationRates(card).gpu
    return fields


def driver_cuda_version() -> float:
    number = pynvml.nvmlSystemGetCudaDriverVersion()
    return number // 1000 + number % 1000 / 100


def only(gpu: Gpu | None) -> dict[str, str]:
    """Return the variables that show a process this card alone, or none."""
    visible = str(gpu.index) if gpu else "-1"
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": visible}


def how_to_enable(gpu: Gpu, driver_cuda: float) -> str:
    """Say what makes PyTorch work on a card that the installed one cannot use."""
    suited = [build for build in _BUILDS if build[3] <= gpu.capability <= build[4]]
    if not suited:
        return "No PyTorch that kinlore runs on supports a card this old. The CPU can still work."
    requirement, build, least_driver, *_ = next(
        (b for b in suited if b[2] <= driver_cuda), suited[0]
    )
    command = (
        f'python -m pip install --force-reinstall "{requirement}" '
        f"--index-url https://download.pytorch.org/whl/{build}"
    )
    if least_driver > driver_cuda:
        return f"Update the NVIDIA driver to one for CUDA {least_driver:g}, then run: {command}"
    return command

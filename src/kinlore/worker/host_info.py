"""What this computer has, and whether its PyTorch can use it."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Sequence

from kinlore.base.errors import InputError, WorkError
from kinlore.config.record import Record
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Gpu
from kinlore.worker import gpus
from kinlore.worker.standalone import check_pytorch_alone

_PACKAGES = ("kinlore", "torch", "numpy", "gymnasium", "minigrid", "ale-py", "ViennaRNA")


class Verdict(Record):
    problem: str | None = None
    fix: str | None = None


def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def describe_system() -> str:
    return f"{platform.system()} {platform.machine()}"


def try_pytorch(gpu: Gpu | None) -> Verdict:
    """In a slot, since a wrong build can crash its process."""
    try:
        problem = check_pytorch_alone(gpus.only(gpu), on_gpu=gpu is not None)
    except WorkError as error:
        last_line = str(error).strip().splitlines()[-1]
        return Verdict(problem=f"{error.cause}: {last_line}", fix=CAUSES[error.cause].advice)
    if problem and gpu:
        return Verdict(problem=problem, fix=gpus.how_to_enable(gpu, gpus.driver_cuda_version()))
    return Verdict(problem=problem)


def working_gpus(indices: Sequence[int]) -> list[Gpu]:
    """Raise InputError unless PyTorch can use every one of them."""
    present = {gpu.index: gpu for gpu in gpus.list_gpus()} if indices else {}
    for index in indices:
        if index not in present:
            found = f"only {', '.join(map(str, present))}" if present else "no NVIDIA GPU"
            raise InputError(f"There is no GPU {index}: the driver reports {found}.")
    for index in indices:
        if (verdict := try_pytorch(present[index])).problem:
            raise InputError(
                f"PyTorch cannot use GPU {index}: {verdict.problem}. To mend it:\n  {verdict.fix}"
            )
    return [present[index] for index in indices]

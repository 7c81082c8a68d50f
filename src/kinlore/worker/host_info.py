"""What this computer has, and whether its PyTorch can use it."""

import os
import platform
from collections.abc import Sequence
from typing import Any, Self

from kinlore.base import nvidia
from kinlore.base.errors import InputError, WorkError
from kinlore.base.extras import installed_versions
from kinlore.config.record import Record
from kinlore.units.causes import CAUSES
from kinlore.units.protocol import Gpu
from kinlore.worker import gpus
from kinlore.worker.standalone import Prober

_PACKAGES = ("kinlore", "torch", "numpy", "gymnasium", "minigrid", "ale-py", "ViennaRNA")
_CHECK_SECONDS = 120.0


class Verdict(Record):
    problem: str | None = None
    fix: str | None = None

    @classmethod
    def of(cls, error: WorkError) -> Self:
        last_line = str(error).strip().splitlines()[-1]
        return cls(problem=f"{error.cause}: {last_line}", fix=CAUSES[error.cause].advice)


def package_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | installed_versions(_PACKAGES)


def describe_system() -> str:
    return f"{platform.system()} {platform.machine()}"


def check_in_slot(check: str, variables: dict[str, str], **more: Any) -> Any:
    """Return the answer of `units.runners.doctor`."""
    with Prober(**variables) as prober:
        return prober.run({"call": "doctor", "check": check} | more, _CHECK_SECONDS)


def try_kernels() -> Verdict:
    try:
        return Verdict(problem=check_in_slot("kernels", {}))
    except WorkError as error:
        return Verdict.of(error)


def try_pytorch(gpu: Gpu | None) -> Verdict:
    try:
        problem = check_in_slot("gpu" if gpu else "cpu", gpus.only(gpu))
    except WorkError as error:
        return Verdict.of(error)
    if problem and gpu:
        return Verdict(problem=problem, fix=gpus.how_to_enable(gpu, nvidia.driver_cuda_version()))
    return Verdict(problem=problem)


def working_gpus(indices: Sequence[int]) -> list[Gpu]:
    """They count as nvidia-smi does. Raise InputError unless PyTorch can use every one."""
    present = {gpu.index: gpu for gpu in gpus.list_gpus()} if indices else {}
    if missing := [index for index in indices if index not in present]:
        allowed = os.environ.get(nvidia.VISIBLE)
        source = f"{nvidia.VISIBLE}={allowed} allows" if allowed else "the driver reports"
        found = f"{source} only {', '.join(map(str, sorted(present)))}"
        raise InputError(
            f"There is no GPU {missing[0]}: {found if present else gpus.why_no_gpu()}."
        )
    for index in indices:
        if (verdict := try_pytorch(present[index])).problem:
            raise InputError(
                f"PyTorch cannot use GPU {index}: {verdict.problem}. To mend it:\n  {verdict.fix}"
            )
    return [present[index] for index in indices]


def gpu_named(device: str) -> Gpu:
    """Return the card that is `cuda` or `cuda:N`. Raise InputError if there is none."""
    visible, ordinal = gpus.list_gpus(), int(device.partition(":")[2] or 0)
    if ordinal >= len(visible):
        found = f"only {', '.join(f'cuda:{n}' for n in range(len(visible)))} can be seen"
        raise InputError(f"There is no GPU {ordinal}: {found if visible else gpus.why_no_gpu()}.")
    return visible[ordinal]

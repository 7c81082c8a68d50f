"""The GPUs that a host can lend, and how a slot is given one of them."""

import os
from typing import Any

from kinlore.base import nvidia
from kinlore.units.protocol import Gpu

# PyTorch's builds: the oldest driver's CUDA version, and the compute capabilities that each has.
_BUILDS = (("torch", "cu130", 13.0, 7.5, 1000.0), ("torch<2.15", "cu126", 12.0, 5.0, 9.9))


def list_gpus() -> list[Gpu]:
    """Return those that CUDA_VISIBLE_DEVICES allows, in CUDA's order: cuda:0 comes first."""
    return [
        Gpu(index=card.number, name=card.name, memory=card.memory, capability=card.capability)
        for card in nvidia.visible_cards()
    ]


def why_no_gpu() -> str:
    if nvidia.visible_entries() == []:
        return f"{nvidia.VISIBLE} is '{os.environ[nvidia.VISIBLE]}', which hides every card"
    return nvidia.why_none_visible() or "no NVIDIA driver reports one"


def index_of(ordinal: int) -> int | None:
    """Return the `index` of cuda:ordinal."""
    return next((gpu.index for gpu in list_gpus()[ordinal:]), None)


def sample_gpu(index: int | None) -> dict[str, Any]:
    cards = [] if index is None else nvidia.visible_cards()
    return next((nvidia.usage(card) for card in cards if card.number == index), {})


def only(gpu: Gpu | None) -> dict[str, str]:
    """Return the variables that show a process this card alone, or none."""
    entries = nvidia.visible_entries()
    if gpu is None or entries == []:
        return {nvidia.VISIBLE: "-1"}
    if entries is None:
        return {nvidia.ORDER: "PCI_BUS_ID", nvidia.VISIBLE: str(gpu.index)}
    # One of the user's own entries, read in the user's own order, cannot be another's card.
    own = (
        entry for entry, each in zip(entries, list_gpus(), strict=False) if each.index == gpu.index
    )
    return {nvidia.VISIBLE: next(own, entries[0])}


def confine_to(ordinal: int) -> int:
    """Leave this process and its slots only cuda:ordinal, and return that card's `index`."""
    entries = nvidia.visible_entries()
    own = [str(ordinal)] if entries is None else entries[ordinal : ordinal + 1]
    os.environ[nvidia.VISIBLE] = own[0] if own else "-1"
    return index_of(0) or 0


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

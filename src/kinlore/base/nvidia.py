"""The NVIDIA cards that this process may use, as their driver reports them, without PyTorch."""

import contextlib
import ctypes
import functools
import os
import re
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pynvml

VISIBLE, ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"
_PCI_DEVICES = Path("/sys/bus/pci/devices")


class Card(NamedTuple):
    number: int  # As nvidia-smi counts. A MIG instance has its place in CUDA_VISIBLE_DEVICES.
    name: str
    memory: int
    capability: float
    uuid: str
    handle: Any


def visible_entries() -> list[str] | None:
    """Return the entries of CUDA_VISIBLE_DEVICES, if it is set, as far as CUDA reads them."""
    if VISIBLE not in os.environ:
        return None
    entries = []
    for word in os.environ[VISIBLE].split(","):
        if not (found := re.match(r"\s*\+?([0-9]{1,9}|(?:GPU|MIG)-\S+)", word)):
            break
        entries.append(found[1])
    return entries if len(set(entries)) == len(entries) else []


def visible_cards() -> list[Card]:
    """Return cuda:0, cuda:1 and so on."""
    installed, entries = _installed(), visible_entries()
    if entries is None:
        entries = [str(place) for place in range(len(installed))]
    # By default CUDA counts the fastest card first, and only cards of one model in PCI order.
    is_mixed = len({card.name for card in installed}) > 1
    if entries and is_mixed and os.environ.get(ORDER) != "PCI_BUS_ID":
        entries = entries if entries[0].startswith("MIG-") else _cuda_uuids() or entries
    cards: list[Card] = []
    for entry in entries:
        if (card := _card_named(entry, installed, len(cards))) is None:
            break
        cards.append(card)
    return cards


def why_none_visible() -> str | None:
    """Say why no card is listed although one is present, unless they were hidden on purpose."""
    if visible_entries() == [] or visible_cards():
        return None
    if _installed():
        return f"{VISIBLE} is '{os.environ.get(VISIBLE)}', which names no card of this computer"
    error = _driver_error()
    is_absent = isinstance(
        error, pynvml.NVMLError_LibraryNotFound | pynvml.NVMLError_DriverNotLoaded
    )
    if error is None or (is_absent and not _is_on_the_bus()):
        return None
    return f"the NVIDIA driver does not answer ({error})"


def usage(card: Card) -> dict[str, int]:
    """Return a sample's fields, as far as the driver gives them."""
    fields = {}
    with contextlib.suppress(pynvml.NVMLError):
        memory = pynvml.nvmlDeviceGetMemoryInfo(card.handle)
        fields = {"gpu_used": memory.used, "gpu_free": memory.free}
        fields["gpu_percent"] = pynvml.nvmlDeviceGetUtilizationRates(card.handle).gpu
    return fields


def driver_cuda_version() -> float:
    number = pynvml.nvmlSystemGetCudaDriverVersion()
    return number // 1000 + number % 1000 // 10 / 10


def has_code_for(architectures: Sequence[str], capability: float) -> bool:
    """Whether a build runs on a card. `architectures` are as PyTorch lists them."""
    card = round(10 * capability)
    for name in architectures:
        if not (found := re.fullmatch("(sm|compute)_([0-9]{2,3})([af]?)", name)):
            continue
        kind, built, variant = found[1], int(found[2]), found[3]
        # Machine code runs on later cards of its generation. The driver compiles PTX for any later.
        is_portable = (kind == "compute" and not variant) or card // 10 == built // 10
        if card == built or (card > built and is_portable and variant != "a"):
            return True
    return False


@functools.cache
def _driver_error() -> Exception | None:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return error.with_traceback(None)
    return None


def _installed() -> list[Card]:
    cards = []
    with contextlib.suppress(pynvml.NVMLError):
        for number in range(0 if _driver_error() else pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # A batch system may deny it.
                handle = pynvml.nvmlDeviceGetHandleByIndex(number)
                cards.append(_describe(number, handle, handle))
    return cards


def _describe(number: int, handle: Any, whole_card: Any) -> Card:
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(whole_card)
    name, memory = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetMemoryInfo(handle).total
    return Card(number, name, memory, major + minor / 10, pynvml.nvmlDeviceGetUUID(handle), handle)


def _card_named(entry: str, installed: Sequence[Card], place: int) -> Card | None:
    if entry.isdigit():
        return installed[int(entry)] if int(entry) < len(installed) else None
    if entry.startswith("MIG-"):
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByUUID(entry)
            whole_card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
            return _describe(place, handle, whole_card)
    matches = [card for card in installed if card.uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 else None


@functools.cache
def _cuda_uuids() -> list[str]:
    """Ask CUDA for its visible cards, in its order. This opens no context, so takes no memory."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.pointer(count)):
        return []
    found = []
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.pointer(device), ordinal) or cuda.cuDeviceGetUuid(raw, device):
            return []
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found


def _is_on_the_bus() -> bool:
    """Linux lists a card that has no driver too: NVIDIA's vendor id, and a display's class."""
    with contextlib.suppress(OSError):
        return any(
            vendor.read_text().strip() == "0x10de"
            and vendor.with_name("class").read_text().startswith("0x03")
            for vendor in _PCI_DEVICES.glob("*/vendor")
        )
    return False

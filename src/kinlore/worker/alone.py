"""Run one job in a slot of its own, with no coordinator.

The user's code then cannot hang, crash or print in the calling process.
"""

import tempfile
import threading
from pathlib import Path
from typing import Any

from kinlore.base.errors import InputError, WorkError
from kinlore.base.system import usable_cores
from kinlore.config.environment import Source
from kinlore.config.settings import Settings
from kinlore.envs.batch import EnvRecipe
from kinlore.units.conf import Manifest
from kinlore.units.folder import UnitFolder
from kinlore.units.probe import Probe
from kinlore.worker.slot import Done, Slot
from kinlore.worker.supervisor import POLL_SECONDS, stop_slots

_CHECK_SECONDS = 120.0


def probe_alone(settings: Settings, source: Source) -> Probe:
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        job = {"settings": settings.plain(), "source": source.plain()}
        return Probe(**_run(job, Path(scratch, "log.txt"), settings.stall_seconds))


def check_device_alone(recipe: EnvRecipe) -> None:
    """Raise InputError if this machine cannot give the study the GPU that it asks for."""
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        job = {name: getattr(recipe, name).plain() for name in ("settings", "source", "facts")}
        _run(job, Path(scratch, "log.txt"), recipe.settings.stall_seconds)


def check_pytorch_alone(variables: dict[str, str], *, on_gpu: bool) -> str | None:
    """Return what is wrong with PyTorch's answers, on the CPU or the first visible GPU."""
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        return _run({"on_gpu": on_gpu}, Path(scratch, "log.txt"), _CHECK_SECONDS, **variables)


def run_alone(folder: UnitFolder) -> Manifest:
    stall_seconds = folder.read_conf().settings.stall_seconds
    job = {"unit": str(folder.path.resolve()), "cores": usable_cores()}
    _run(job, folder.log.resolve(), stall_seconds)
    return folder.read_manifest()


def _run(job: dict[str, Any], log: Path, stall_seconds: float, **variables: str) -> Any:
    news = threading.Event()
    slot = Slot(news, variables)
    try:
        slot.start(job, log, stall_seconds)
        while (ending := slot.poll()) is None:
            news.wait(POLL_SECONDS)
            news.clear()
    except KeyboardInterrupt:
        stop_slots([slot] if "unit" in job else [])
        raise
    finally:
        slot.close()
    if isinstance(ending, Done):
        return ending.value
    if ending.cause == "bad_input":
        raise InputError(ending.message)
    raise WorkError(ending.message, ending.cause)

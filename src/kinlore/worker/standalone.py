"""Run one job in a slot of its own, with no coordinator.

The user's code then cannot hang, crash or print in the calling process.
"""

import base64
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from kinlore.base.errors import InputError, WorkError
from kinlore.base.platform.system import usable_cores
from kinlore.config.defaults import is_tried
from kinlore.config.environment import Source, Trial
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.settings import Settings
from kinlore.corpus.discovery import Discovery, pack_discoveries
from kinlore.envs.batch import EnvRecipe
from kinlore.units.folder import UnitFolder
from kinlore.units.kinds.base import Manifest
from kinlore.units.runners.probe import Probe
from kinlore.worker.slot import Done, Slot
from kinlore.worker.supervisor import POLL_SECONDS, stop_slots


class Prober:
    """Asks about one environment, in a slot that lasts for the `with` block."""

    def __init__(self, **variables: str) -> None:
        self._news = threading.Event()
        self._slot = Slot(self._news, variables)
        self._scratch = tempfile.TemporaryDirectory(prefix="kinlore-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._slot.close()
        self._scratch.cleanup()

    def release(self) -> None:
        self._slot.release()

    def probe(self, settings: Settings, source: Source) -> Probe:
        job = {"call": "probe", "settings": settings.plain(), "source": source.plain()}
        return Probe(**self.run(job, settings.stall_seconds))

    def fingerprint(self, recipe: EnvRecipe) -> Fingerprint:
        """It follows `probe`. A hang or a crash is left for the study to report."""
        try:
            return Fingerprint(**self.ask("fingerprint", recipe))
        except WorkError:
            self.probe(recipe.settings, recipe.source)
            return Fingerprint(**self.ask("files", recipe))

    def tried(self, probe: Probe, settings: Settings, source: Source) -> Probe:
        """Add a trial, where defaults follow one. A hang or a crash is left for the study."""
        if not is_tried(settings, probe.facts):
            return probe
        try:
            trial = Trial(**self.ask("trial", EnvRecipe(settings, source, probe.facts)))
        except WorkError:
            return probe
        return probe.having(trial)

    def replays(self, recipe: EnvRecipe, episodes: Sequence[Discovery], seconds: float) -> bool:
        packed = base64.b64encode(pack_discoveries(episodes)).decode()
        return self.ask("replays", recipe, episodes=packed, seconds=seconds)

    def ask(self, call: str, recipe: EnvRecipe, **more: Any) -> Any:
        job = {name: getattr(recipe, name).plain() for name in ("settings", "source", "facts")}
        return self.run(job | more | {"call": call}, recipe.settings.stall_seconds)

    def run(self, job: dict[str, Any], stall_seconds: float, log: Path | None = None) -> Any:
        slot = self._slot
        try:
            slot.start(job, log or Path(self._scratch.name, "log.txt"), stall_seconds)
            while (ending := slot.poll()) is None:
                self._news.wait(POLL_SECONDS)
                self._news.clear()
        except KeyboardInterrupt:
            stop_slots([slot] if "unit" in job else [])
            raise
        if isinstance(ending, Done):
            return ending.value
        if ending.cause == "bad_input":
            raise InputError(ending.message)
        raise WorkError(ending.message, ending.cause)


def probe_alone(settings: Settings, source: Source) -> Probe:
    with Prober() as prober:
        return prober.tried(prober.probe(settings, source), settings, source)


def check_device_alone(recipe: EnvRecipe) -> None:
    """Raise InputError if this machine cannot give the study the GPU that it asks for."""
    with Prober() as prober:
        prober.ask("device", recipe)


def run_alone(folder: UnitFolder) -> Manifest:
    job = {"unit": str(folder.path.resolve()), "cores": usable_cores()}
    with Prober() as prober:
        prober.run(job, folder.read_conf().settings.stall_seconds, folder.log.resolve())
    return folder.read_manifest()

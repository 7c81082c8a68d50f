"""Lend this computer to a server, on its owner's terms."""

import contextlib
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from kinlore.base import locks
from kinlore.base.errors import InputError, WorkError
from kinlore.base.files import PACKAGE_ROOT, write_atomically
from kinlore.base.platform import resources
from kinlore.base.redact import redactor_for
from kinlore.base.sizes import MB
from kinlore.config import sharing, values
from kinlore.config.environment import Source
from kinlore.engines.remote import RemoteCoordinator
from kinlore.engines.signals import deferred_signals
from kinlore.units.allowlist import is_built_in, why_incomplete, why_not_allowed
from kinlore.units.conf import UnitConf
from kinlore.units.protocol import Gpu, Profile, Unreachable
from kinlore.worker.host_info import describe_system, package_versions
from kinlore.worker.limits import Limits
from kinlore.worker.supervisor import Listener, Worker
from kinlore.worker.workdirs import SlotFolders, is_free_for_slots

_FIRST_CONTACT_SECONDS = 20.0
_OWN_GROWTH = 16 * MB
_SHORTEST_SECRET = 4  # A shorter one would match all over a log.


@dataclass(frozen=True, slots=True, kw_only=True)
class VolunteerConfig:
    url: str
    token: str
    folder: Path
    name: str
    slots: int
    gpus: Sequence[Gpu]
    limits: Limits
    allowed: dict[str, str | None]  # Each module, and the folder that it is in unless installed.
    arguments: dict[str, Any] = field(default_factory=dict)  # For those that a study leaves out.


def lend(config: VolunteerConfig, listener: Listener, report: Callable[[Worker], None]) -> None:
    """Work until a signal comes. Only the first contact with a server is not waited for."""
    folder, known = config.folder, config.folder / "server"
    taken = f"Another worker is using {folder}. Give this one another --dir."
    with locks.holding(folder / "lock", taken), deferred_signals() as signals:
        resources.lower_priority()
        workdir = SlotFolders(
            folder, config.slots, config.url, partial(_admit, config), _redact(config)
        )
        coordinator = RemoteCoordinator(
            config.url, config.token, _identity(folder), config.limits.disk, partial(_keep, folder)
        )
        profile = _profile(config)
        with contextlib.closing(coordinator):
            if not known.is_file() or known.read_bytes() != config.url.encode():
                _first_contact(coordinator, profile, signals)
                write_atomically(known, config.url.encode())
            worker = Worker(coordinator, profile, workdir, config.limits, listener)
            try:
                while not signals:
                    worker.work()
                    report(worker)
            finally:
                worker.stop()
                coordinator.leave()


def _first_contact(coordinator: RemoteCoordinator, profile: Profile, signals: list[int]) -> None:
    give_up_at = time.monotonic() + _FIRST_CONTACT_SECONDS
    while not signals:
        try:
            return coordinator.register(profile)
        except Unreachable:
            if time.monotonic() > give_up_at:
                raise
        time.sleep(0.5)
    raise KeyboardInterrupt


def _identity(folder: Path) -> str:
    file = folder / "identity"
    if not file.is_file() or not re.fullmatch(rb"[0-9a-f]{32}", file.read_bytes()):
        _keep(folder, secrets.token_hex(16))
    return file.read_text()


def _keep(folder: Path, identity: str) -> None:
    write_atomically(folder / "identity", identity.encode(), private=True)


def _profile(config: VolunteerConfig) -> Profile:
    own = psutil.Process().memory_info().rss + _OWN_GROWTH
    room = shutil.disk_usage(config.folder).free + resources.folder_size(config.folder)
    return Profile(
        name=config.name,
        system=describe_system(),
        slots=config.slots,
        memory=max(min(config.limits.memory, resources.memory()[0]) - own, 0),
        disk=min(config.limits.disk, room),
        gpus=tuple(config.gpus),
        packages=package_versions(),
        allowed_modules=tuple(config.allowed),
        arguments=tuple(config.arguments),
    )


def _admit(config: VolunteerConfig, conf: UnitConf) -> UnitConf:
    """The server should not have offered what this refuses, but it is not taken at its word."""
    incomplete = why_incomplete(sharing.left_out(conf.settings, conf.source), config.arguments)
    if problem := why_not_allowed(conf.settings, conf.source, config.allowed) or incomplete:
        raise WorkError(f"The worker refused the unit: {problem}.", "bad_input")
    registration = None if is_built_in(conf.settings, conf.source) else conf.source.registration
    folders = tuple(dict.fromkeys(filter(None, config.allowed.values())))
    source = Source(folders=folders, registration=registration, cwd=str(Path.cwd()))
    settings, source = sharing.filled(conf.settings, source, config.arguments)
    return conf.model_copy(update={"settings": settings, "source": source})


def _redact(config: VolunteerConfig) -> Callable[[str], str]:
    places = {PACKAGE_ROOT.parent: "<code>", Path(sys.base_prefix): "<python>"}
    places |= {Path(sys.prefix): "<python>", Path.cwd(): "<folder>", config.folder: "<work>"}
    places |= {Path(folder): "<folder>" for folder in config.allowed.values() if folder}
    given = values.untagged(config.arguments)
    return redactor_for(places, {t: f"<{name}>" for name in given for t in _texts(given[name])})


def _texts(value: Any) -> list[str]:
    """Return the owner's own text in a value, as a log would have it."""
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts(item)]
    if value is None or isinstance(value, bool) or len(str(value)) < _SHORTEST_SECRET:
        return []
    return [str(value), repr(str(value))[1:-1]]


def make_folder(folder: Path) -> Path:
    """All that is in it counts against the disk limit, so it must be the worker's alone."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        is_free = is_free_for_slots(folder)
    except OSError as error:
        raise InputError(f"Cannot use {folder} for work: {error.strerror}.") from None
    if not is_free:
        raise InputError(f"{folder} holds other files. Give --dir a new or empty folder.")
    return folder.resolve()

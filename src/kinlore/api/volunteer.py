"""The terms on which the owner of this computer lends it."""

import importlib.util
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kinlore.api.locate import folder_with
from kinlore.base.errors import InputError, brief
from kinlore.base.platform import resources, system
from kinlore.base.sizes import GB, MB, parse_size, size
from kinlore.config import values
from kinlore.config.study_file import read_study_file
from kinlore.coordinator.dispatch.submission import check_label
from kinlore.engines.remote import check_url
from kinlore.engines.urls import is_exposed
from kinlore.engines.volunteer import VolunteerConfig, make_folder
from kinlore.units.protocol import MAX_SLOTS
from kinlore.worker.host_info import working_gpus
from kinlore.worker.limits import Limits

_DEFAULT_DISK = 2 * GB
_LEAST_MEMORY, _LEAST_DISK = 128 * MB, MB
_MOST_MODULES = _MOST_ARGUMENTS = 100


def make_config(
    url: str, token: str, folder: Path, *, name: str | None, cpus: int | None, memory: str | None,
    disk: str | None, gpu_list: str | None, per_gpu: int | None, modules: Sequence[str],
    arguments: Path | None = None, allow_http: bool = False,
) -> VolunteerConfig:  # fmt: skip
    """Without limits, lend half of the cores and half of the memory."""
    url, token, cores = check_url(url), token.strip(), system.usable_cores()
    if not allow_http and is_exposed(url):
        raise InputError(
            f"{url} is plain HTTP, so anyone on the way could read your token and change your "
            "work. Ask the operator for an https:// URL. On a network that you trust, add "
            "--allow-http."
        )
    if not re.fullmatch(r"[!-~]{1,200}", token):
        raise InputError("That is not a token. Paste what 'kinlore invite' printed.")
    name = socket.gethostname()[:200] if name is None else name
    check_label("name", name)
    memory_bytes = _amount(memory, "--memory", resources.memory()[0] // 2, _LEAST_MEMORY)
    disk_bytes = _amount(disk, "--disk", _DEFAULT_DISK, _LEAST_DISK)
    indices, allowed = _parse_gpus(gpu_list), find_modules(modules, "--allow-env")
    given = _read_arguments(arguments) if arguments else {}
    if per_gpu and not indices:
        raise InputError("--per-gpu needs --gpus.")
    slots = len(indices) * (per_gpu or 1) or min(cpus or max(cores // 2, 1), cores)
    if slots > MAX_SLOTS:
        raise InputError(f"A worker has up to {MAX_SLOTS:,} slots, not {slots:,}.")
    return VolunteerConfig(
        url=url,
        token=token,
        gpus=working_gpus(indices),
        folder=make_folder(folder),
        name=name,
        slots=slots,
        limits=Limits(min(cpus or slots, cores), memory_bytes, disk_bytes),
        allowed=allowed,
        arguments=given,
    )


def _read_arguments(file: Path) -> dict[str, Any]:
    given = read_study_file(file)
    if not isinstance(given, dict) or len(given) > _MOST_ARGUMENTS:
        raise InputError(
            f"{file} must hold up to {_MOST_ARGUMENTS} arguments, one to a line, such as "
            "'api_key: abc123'."
        )
    for name in given:
        check_label("name of an argument", name)
    return {name: values.encode(value, name) for name, value in given.items()}


def _amount(text: str | None, option: str, default: int, least: int) -> int:
    amount = default if text is None else parse_size(text, option)
    if amount < least:
        raise InputError(f"{option} must be at least {size(least)}, which the worker itself needs.")
    return amount


def _parse_gpus(text: str | None) -> list[int]:
    if text is None:
        return []
    words = [word.strip() for word in text.split(",")]
    if not all(re.fullmatch("[0-9]{1,3}", word) for word in words):
        raise InputError(f"--gpus takes GPUs' numbers, such as 0,1, not {brief(text)}.")
    if len(set(indices := list(map(int, words)))) < len(indices):
        raise InputError(f"--gpus names a GPU twice in {brief(text)}. Use --per-gpu for that.")
    return indices


def find_modules(modules: Sequence[str], option: str) -> dict[str, str | None]:
    if len(modules) > _MOST_MODULES:
        raise InputError(f"{option} takes up to {_MOST_MODULES} modules.")
    found = {}
    for module in modules:
        words = module.split(".")
        if not all(map(str.isidentifier, words)) or words[-1] == "py" or len(module) > 200:
            raise InputError(f"{option} takes a module, such as my_env, not {brief(module)}.")
        found[module] = folder_with(module, [str(Path.cwd())])
        if not found[module] and not importlib.util.find_spec(words[0]):
            raise InputError(
                f"There is no module '{module}' in {Path.cwd()}, or among the installed packages."
            )
    return found

"""Compile every kernel ahead of time, so that a BOINC app needs no compiler."""

import importlib
import re
from pathlib import Path

import kinlore
from kinlore.base.native import loader, shipped
from kinlore.base.platform import machine_code

_LOADS = re.compile(r"native\.loader import .*\bload\b|native import .*\bloader\b")


def libraries() -> dict[str, tuple[str, ...]]:
    """Return each source of kernels, with its entry points. A module that loads some names them."""
    root, found = Path(kinlore.__file__).parent, {}
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root).with_suffix("").parts
        if parts[0] not in ("api", "base") and _LOADS.search(file.read_text("utf-8")):
            module = importlib.import_module(".".join(["kinlore", *parts]))
            found[module.SOURCE] = tuple(module.NAMES)
    return found


def compile_all() -> dict[str, bytes]:
    """Return the files of `shipped.FOLDER`. Where there are none, each host compiles its own."""
    if not machine_code.IS_SUPPORTED:
        return {}
    return {
        shipped.file_name(source, target): loader.compile_for(cpu, source, names)
        for source, names in libraries().items()
        for target, cpu in shipped.TARGETS.items()
    }

"""The unpacked app's one program, which is also its own slots and helpers."""

import importlib.util
import json
import os
import runpy
import sys
from pathlib import Path

CHILDREN = (
    "kinlore.worker.slot_main",
    "kinlore.units.runners.subproc_main",
    "kinlore.base.native.compiler",
)


def main() -> None:
    match sys.argv[1:]:
        case ["task", input_file, output, gpu]:
            from kinlore.engines.boinc.task import run_task

            run_task(Path(input_file), Path(output), int(gpu))
            os._exit(0)  # A thread is still reading the launcher's pipe.
        case ["check", *modules]:
            print("", json.dumps(_check(modules)), sep="\n")
        case [module] if module in CHILDREN:
            runpy.run_module(module, run_name="__main__")
        case _:
            sys.exit("This is kinlore's BOINC app. Only a BOINC client starts it.")


def _check(modules: list[str]) -> dict[str, str]:
    """Load all that a task would, and return the versions."""
    from kinlore.units.kinds import KINDS
    from kinlore.worker.host_info import package_versions

    runners = [kind.runner().partition(":")[0] for kind in KINDS.values() if kind.shareable]
    for module in (*runners, *modules):
        importlib.import_module(module)
    if problem := importlib.import_module("kinlore.learn.backend").why_no_kernels():
        sys.exit(f"The fused kernels do not work. {problem}")
    versions = package_versions()
    if importlib.util.find_spec("torch"):
        importlib.import_module("kinlore.learn.device")
        torch = sys.modules["torch"]
        if cuda := torch.version.cuda:  # Unlike `get_arch_list`, this needs no card.
            versions |= {"cuda": cuda, "architectures": torch._C._cuda_getArchFlags() or ""}
    return versions


if __name__ == "__main__":
    main()

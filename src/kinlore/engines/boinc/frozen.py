"""The unpacked app's one program, which is also its own slots and helpers."""

import importlib.util
import json
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

CHILDREN = (
    "kinlore.worker.slot_main",
    "kinlore.units.runners.subproc_main",
    "kinlore.base.native.compiler",
)


class _LeftOut(ModuleType):
    """MiniGrid imports pygame as it loads, and uses it only to open a window."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ModuleNotFoundError(f"No module named '{self.__name__}'", name=self.__name__)


def main() -> None:
    if not importlib.util.find_spec("pygame"):
        sys.modules.update({name: _LeftOut(name) for name in ("pygame", "pygame.freetype")})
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
    from kinlore.base.native import linker, shipped
    from kinlore.units.kinds import KINDS
    from kinlore.worker.host_info import package_versions

    runners = [kind.runner().partition(":")[0] for kind in KINDS.values() if kind.shareable]
    environments = filter(importlib.util.find_spec, ("minigrid.envs", "ale_py", "RNA"))
    for module in (*runners, *environments, *modules):
        importlib.import_module(module)
    for file in shipped.FOLDER.glob("*"):
        linker.link(file.read_bytes(), ())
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

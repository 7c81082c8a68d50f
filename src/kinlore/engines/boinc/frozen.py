"""The unpacked app's one program, which is also its own slots and helpers."""

import importlib
import json
import os
import runpy
import sys
from pathlib import Path

CHILDREN = ("kinlore.worker.slot_main", "kinlore.units.runners.subproc_main")


def main() -> None:
    match sys.argv[1:]:
        case ["task", input_file, output, gpu]:
            from kinlore.engines.boinc.task import run_task

            run_task(Path(input_file), Path(output), int(gpu))
            os._exit(0)  # A thread is still reading the launcher's pipe.
        case ["check", *modules]:
            from kinlore.worker.host_info import package_versions

            for module in ("kinlore.units.runners.learn", *modules):
                importlib.import_module(module)
            cuda = sys.modules["torch"].version.cuda
            print(json.dumps(package_versions() | ({"cuda": cuda} if cuda else {})))
        case [module] if module in CHILDREN:
            runpy.run_module(module, run_name="__main__")
        case _:
            sys.exit("This is kinlore's BOINC app. Only a BOINC client starts it.")


if __name__ == "__main__":
    main()

"""Run one unit in this process. Every engine comes through here."""

import pkgutil
from pathlib import Path

from kinlore.base.stopwatch import Stopwatch
from kinlore.envs.imports import in_its_folder
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.kinds.base import Manifest
from kinlore.units.runners.copy_check import check_copy
from kinlore.units.runners.job import Job


def run_unit(
    path: Path, control: Control, core_limit: int = 1, model: bytes | None = None, *,
    checks_copy: bool = False,
) -> Manifest:  # fmt: skip
    """Without `checks_copy` it takes the environment as it is, so that a mend can be tried."""
    watch = control.watch = Stopwatch()
    folder = UnitFolder(path.absolute())
    conf = folder.read_conf()
    job = Job(folder, conf, control, min(conf.cores, core_limit), model)
    folder.clear_output()
    with in_its_folder(conf.source):
        if checks_copy:
            check_copy(conf, control.pulse)
        # It is imported only now, so that a scout never loads PyTorch.
        with control.loading():
            runner = pkgutil.resolve_name(conf.task.runner())
        manifest = runner(job, conf.task)
    phases = watch.seconds()
    times = {"seconds": round(sum(phases.values()), 3), "phases": phases}
    manifest = manifest.model_copy(update=times)
    folder.finish(manifest)
    return manifest

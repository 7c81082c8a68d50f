"""Run one unit in this process. Every engine comes through here."""

from pathlib import Path

from kinlore.base.stopwatch import Stopwatch
from kinlore.envs.imports import in_its_folder
from kinlore.units.conf import EvaluateTask, FitTask, LearnTask, Manifest, ScoutTask, VerifyTask
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.runners.copy_check import check_copy
from kinlore.units.runners.job import Job
from kinlore.units.runners.scout import run_scout
from kinlore.units.runners.verify import run_verify


def run_unit(
    path: Path,
    control: Control,
    core_limit: int = 1,
    model: bytes | None = None,
    *,
    checks_copy: bool = False,
) -> Manifest:
    """Without `checks_copy` it takes the environment as it is, so that a mend can be tried."""
    watch = control.watch = Stopwatch()
    folder = UnitFolder(path.absolute())
    conf = folder.read_conf()
    job = Job(folder, conf, control, min(conf.cores, core_limit))
    folder.clear_output()
    with in_its_folder(conf.source):
        if checks_copy:
            check_copy(conf, control.pulse)
        manifest = _run(job, model)
    phases = watch.seconds()
    times = {"seconds": round(sum(phases.values()), 3), "phases": phases}
    manifest = manifest.model_copy(update=times)
    folder.finish(manifest)
    return manifest


def _run(job: Job, model: bytes | None) -> Manifest:
    control, watch = job.control, job.control.watch
    # The runners with a network are imported here, so that a scout never loads PyTorch.
    match task := job.conf.task:
        case LearnTask():
            with control.loading():
                from kinlore.units.runners.learn import run_learn

            manifest = run_learn(job, task)
        case EvaluateTask():
            with control.loading():
                from kinlore.units.runners.evaluate import run_evaluate

            manifest = run_evaluate(job, task)
        case FitTask():
            with control.loading():
                from kinlore.units.runners.fit import run_fit

            manifest = run_fit(job, task, model)
        case ScoutTask():
            watch.switch("searching")
            manifest = run_scout(job, task)
        case VerifyTask():
            watch.switch("replaying")
            manifest = run_verify(job, task)
    return manifest

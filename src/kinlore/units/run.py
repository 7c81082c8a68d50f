"""Run one unit in this process. Every engine comes through here."""

from pathlib import Path

from kinlore.base.stopwatch import Stopwatch
from kinlore.units.conf import EvaluateTask, FitTask, LearnTask, Manifest, ScoutTask, VerifyTask
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.job import Job
from kinlore.units.scout import run_scout
from kinlore.units.verify import run_verify


def run_unit(
    path: Path, control: Control, core_limit: int = 1, model: bytes | None = None
) -> Manifest:
    watch = control.watch = Stopwatch()
    folder = UnitFolder(path)
    conf = folder.read_conf()
    job = Job(folder, conf, control, min(conf.cores, core_limit))
    folder.clear_output()
    # The runners with a network are imported here, so that a scout never loads PyTorch.
    match task := job.conf.task:
        case LearnTask():
            with control.loading():
                from kinlore.units.learn import run_learn

            manifest = run_learn(job, task)
        case EvaluateTask():
            with control.loading():
                from kinlore.units.evaluate import run_evaluate

            manifest = run_evaluate(job, task)
        case FitTask():
            with control.loading():
                from kinlore.units.fit import run_fit

            manifest = run_fit(job, task, model)
        case ScoutTask():
            watch.switch("searching")
            manifest = run_scout(job, task)
        case VerifyTask():
            watch.switch("replaying")
            manifest = run_verify(job, task)
    phases = watch.seconds()
    times = {"seconds": round(sum(phases.values()), 3), "phases": phases}
    manifest = manifest.model_copy(update=times)
    folder.finish(manifest)
    return manifest

"""Run one unit in this process. Every engine comes through here."""

import time
from pathlib import Path

from kinlore.units.conf import EvaluateTask, LearnTask, Manifest, ScoutTask, VerifyTask
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.job import Job
from kinlore.units.scout import run_scout
from kinlore.units.verify import run_verify


def run_unit(path: Path, control: Control) -> Manifest:
    started = time.monotonic()
    folder = UnitFolder(path)
    job = Job(folder, folder.read_conf(), control)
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
        case ScoutTask():
            manifest = run_scout(job, task)
        case VerifyTask():
            manifest = run_verify(job, task)
    manifest = manifest.model_copy(update={"seconds": round(time.monotonic() - started, 3)})
    folder.finish(manifest)
    return manifest

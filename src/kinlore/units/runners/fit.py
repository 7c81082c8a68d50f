"""The `fit` unit: train one supervised model, and score it."""

import contextlib
import time
from dataclasses import asdict, dataclass

from kinlore.base.errors import InputError
from kinlore.base.tensors import pack, unpack
from kinlore.envs.imports import user_code
from kinlore.learn.networks.actor_critic import use_one_thread
from kinlore.learn.supervised.loop import Fitting
from kinlore.units.kinds.fit import MODEL_FILE, FitResult, FitTask
from kinlore.units.runners.job import Job


@dataclass
class _Progress:
    epochs: int = 0
    seconds: float = 0.0
    training_loss: float = 0.0


def run_fit(job: Job, task: FitTask) -> FitResult:
    if (model := job.model) is None:
        raise InputError("A fit unit's model is only in the memory of its script. Run that again.")
    use_one_thread()
    control = job.control
    data = unpack(job.folder.read_input(task.data))[0]
    training = data["inputs"], data["targets"]
    held_out = (data["held_inputs"], data["held_targets"]) if "held_inputs" in data else training
    with user_code(f"The model '{task.name}'"):
        with control.loading():
            fitting = Fitting(
                model, task.lr, task.batch_size, task.seed, job.conf.settings.learner.device
            )
        progress = _Progress()
        with contextlib.suppress(ValueError):  # Then start it over.
            arrays, header = job.folder.read_checkpoint(MODEL_FILE)
            fitting.load_state(arrays)
            progress = _Progress(**header)
        fitting.samples_seen = progress.epochs * len(training[0])
        control.count_steps = lambda: fitting.samples_seen

        def save() -> None:
            if fitting.plan.can_resume:
                job.folder.write_checkpoint(MODEL_FILE, fitting.state(), asdict(progress))

        control.watch.switch("learning")
        while progress.epochs < task.epochs:
            began = time.perf_counter()
            progress.training_loss = fitting.train_epoch(training, progress.epochs, control.pulse)
            progress.epochs += 1
            progress.seconds += time.perf_counter() - began
            control.safe_point(save)
        began = time.perf_counter()
        metrics = fitting.score(held_out, control.pulse)
        metrics["seconds"] = progress.seconds + time.perf_counter() - began
    return FitResult(
        env_steps=fitting.samples_seen,
        metrics={task.name: metrics | {"training_loss": progress.training_loss}},
        files=job.folder.write_output(MODEL_FILE, pack(fitting.weights(), {})),
        device=job.conf.settings.learner.device,
    )

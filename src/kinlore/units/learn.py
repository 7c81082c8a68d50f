"""The `learn` unit: train each agent of a group from its start to its target."""

import contextlib

from kinlore.base.errors import WorkError
from kinlore.base.files import write_atomically
from kinlore.base.tensors import LEARNED_SECTIONS, pack, prefixed, section, unpack
from kinlore.corpus.choose import within
from kinlore.corpus.discovery import from_arrays, pack_discoveries, to_arrays, unpack_discoveries
from kinlore.envs.open import open_batch
from kinlore.learn.imitation import demonstrate
from kinlore.learn.network import use_one_thread
from kinlore.learn.trainer import Course, Trainer
from kinlore.units.conf import LearnTask, Manifest, Pupil, checkpoint_file, discoveries_file
from kinlore.units.job import Job

# Replaying an agent's reports should cost well under what playing them did.
_MOST_REPORTED_SHARE = 0.25


def run_learn(job: Job, task: LearnTask) -> Manifest:
    use_one_thread()
    lessons = [_Lesson(job, task, pupil) for pupil in task.agents]
    job.control.count_steps = lambda: sum(lesson.env_steps for lesson in lessons)
    files: dict[str, str] = {}
    for lesson in lessons:
        files |= lesson.run()
    return Manifest(
        env_steps=job.control.count_steps(),
        replay_steps=sum(lesson.replay_steps for lesson in lessons),
        episodes_cut=sum(lesson.episodes_cut for lesson in lessons),
        files=files,
        metrics={lesson.pupil.name: lesson.metrics for lesson in lessons},
    )


class _Lesson:
    """One agent's part of the unit."""

    def __init__(self, job: Job, task: LearnTask, pupil: Pupil) -> None:
        self._job, self._task, self.pupil = job, task, pupil
        self._saved = job.folder.checkpoints / checkpoint_file(pupil.name)
        self.env_steps = self.replay_steps = self.episodes_cut = 0
        self.metrics: dict[str, float] = {}

    def run(self) -> dict[str, str]:
        job, pupil = self._job, self.pupil
        course = Course(
            seed=pupil.seed,
            hyperparameters=pupil.hyperparameters,
            baseline=self._task.baseline,
            most_reported=self._task.most_reported,
        )
        with open_batch(job.recipe, job.conf.settings.learner.num_envs) as env:
            trainer = Trainer(env, course)
            self._inherit(trainer)
            demonstrations = None
            if pupil.corpus:
                corpus = unpack_discoveries(job.folder.read_input(pupil.corpus))
                demonstrations, self.replay_steps = demonstrate(
                    job.recipe, corpus, trainer.network, pupil.hyperparameters.gamma
                )
            self._resume(trainer)  # Only now, so that a cut does not change the demonstrations.
            resumed_at = self.env_steps
            while (lived := pupil.start_env_steps + self.env_steps) < pupil.target_env_steps:
                self.env_steps += trainer.learn_once(lived, pupil.target_env_steps, demonstrations)
                job.control.safe_point(lambda: self._save(trainer))
            if pupil is not self._task.agents[-1]:
                self._save(trainer)
            checkpoint = pack(trainer.state(), {"trained": trainer.trained_names()})
            files = job.folder.write_output(checkpoint_file(pupil.name), checkpoint)
        self.replay_steps += env.steps_taken - (self.env_steps - resumed_at)
        self.episodes_cut = env.episodes_cut
        self.metrics = trainer.metrics()
        most_steps = int(self.env_steps * _MOST_REPORTED_SHARE)
        if reported := within(reversed(trainer.successes), course.most_reported, most_steps):
            files |= job.folder.write_output(
                discoveries_file(pupil.name), pack_discoveries(reported[::-1])
            )
        return files

    def _resume(self, trainer: Trainer) -> None:
        folder = self._job.folder
        with contextlib.suppress(FileNotFoundError, ValueError):  # Then start the unit over.
            arrays, header = unpack(self._saved.read_bytes())
            if header["conf"] == folder.conf_hash():
                trainer.load_state(arrays)
                trainer.successes.extend(from_arrays(section("successes", arrays)))
                self.env_steps, trainer.sums = header["env_steps"], header["sums"]

    def _inherit(self, trainer: Trainer) -> None:
        folder = self._job.folder
        if self.pupil.parent:
            arrays = unpack(folder.read_input(self.pupil.parent))[0]
            if self.pupil.weights:
                shared = unpack(folder.read_input(self.pupil.weights))[0]
                arrays |= {
                    name: array
                    for name, array in shared.items()
                    if name.startswith(LEARNED_SECTIONS)
                }
            trainer.load_state(arrays)
        elif self.pupil.weights:  # An exported agent, which has no optimiser.
            exported = unpack(folder.read_input(self.pupil.weights))[0]
            trainer.network.load_arrays(section("network", exported))
        elif self.pupil.start_env_steps:
            raise WorkError(
                f"The agent {self.pupil.name} has lived, but has no checkpoint.", "corrupt_file"
            )

    def _save(self, trainer: Trainer) -> None:
        arrays = trainer.state() | prefixed("successes", to_arrays(trainer.successes))
        header = {
            "conf": self._job.folder.conf_hash(),
            "env_steps": self.env_steps,
            "sums": trainer.sums,
        }
        self._saved.parent.mkdir(exist_ok=True)
        write_atomically(self._saved, pack(arrays, header))

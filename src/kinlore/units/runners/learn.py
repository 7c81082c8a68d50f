"""The `learn` unit: train a group of agents, all at once, from their start to their target."""

import itertools
from collections.abc import Sequence

from kinlore.base.errors import WorkError
from kinlore.envs.registry import open_batch
from kinlore.learn import device
from kinlore.learn.networks.actor_critic import use_one_thread
from kinlore.units.conf import LearnTask, Manifest, Pupil
from kinlore.units.runners.a3c import lead
from kinlore.units.runners.job import Job
from kinlore.units.runners.learn_group import Lesson
from kinlore.units.runners.subproc_env import open_spread


def run_learn(job: Job, task: LearnTask) -> Manifest:
    use_one_thread()
    groups, manifest = _groups(job, task), Manifest()
    compute = device.choose(job.recipe, len(groups[0])) if job.conf.steps else device.CPU
    try:
        for pupils in groups:
            manifest = _teach(job, pupils, compute, manifest, is_last=pupils is groups[-1])
    except device.OutOfMemory as error:
        raise WorkError(
            f"The memory of {compute.device} ran out. Use fewer --workers, or lower "
            "population.group_size, learner.num_envs or learner.minibatch_size.",
            "gpu_out_of_memory",
        ) from error
    return manifest.model_copy(update={"device": str(compute), "device_remark": compute.remark})


def _groups(job: Job, task: LearnTask) -> list[list[Pupil]]:
    if job.conf.settings.learner.network.encoder:
        return [[pupil] for pupil in task.agents]
    by_steps = itertools.groupby(task.agents, lambda p: p.target_env_steps - p.start_env_steps)
    return [list(pupils) for _, pupils in by_steps]


def _teach(
    job: Job, pupils: Sequence[Pupil], compute: device.Compute, before: Manifest, *, is_last: bool
) -> Manifest:
    """Return `before`, the manifest of the unit's earlier groups, with this one added."""
    learner, control = job.conf.settings.learner, job.control
    size, is_a3c = len(pupils) * learner.num_envs, learner.algorithm == "a3c"
    with open_batch(job.recipe, size) if is_a3c else open_spread(job, size) as env:
        lesson = Lesson(job, pupils, env, compute)
        trainer = lesson.trainer
        control.count_steps = lambda: before.env_steps + len(pupils) * trainer.steps_taken
        if is_a3c and lesson.steps_left > 0:
            lead(job, lesson)
        while lesson.steps_left > 0:
            trainer.learn_once(trainer.next_rollout(lesson.steps_left))
            control.safe_point(lesson.save)
        control.watch.switch("saving")
        if not is_last:
            lesson.save()
        files = lesson.write_outputs()
    metrics = {p.name: tally.metrics() for p, tally in zip(pupils, trainer.tallies, strict=True)}
    return Manifest(
        env_steps=control.count_steps(),
        replay_steps=before.replay_steps + lesson.replay_steps + trainer.replay_steps,
        episodes_cut=before.episodes_cut + env.episodes_cut,
        files=before.files | files,
        metrics=before.metrics | metrics,
    )

"""The `learn` unit: train a group of agents, all at once, from their start to their target."""

import itertools

from kinlore.base.errors import WorkError
from kinlore.envs.registry import open_batch
from kinlore.learn.backend import Backend, for_learning, memory_errors, on_cpu
from kinlore.units.kinds.learn import AgentSpec, LearnResult, LearnTask
from kinlore.units.runners.job import Job
from kinlore.units.runners.learn_group import LearnGroup
from kinlore.units.runners.subproc_env import open_subproc_batch


def run_learn(job: Job, task: LearnTask) -> LearnResult:
    groups, manifest, recipe = _groups(job, task), LearnResult(), job.recipe
    with job.control.loading():
        backend = for_learning(recipe, len(groups[0])) if job.conf.steps else on_cpu(recipe)
    try:
        for specs in groups:
            manifest = _train_group(job, specs, backend, manifest, is_last=specs is groups[-1])
    except memory_errors(backend) as error:
        raise WorkError(
            f"The memory of {str(backend).partition(',')[0]} ran out. Use fewer --workers, or "
            "lower population.group_size, learner.num_envs or learner.minibatch_size.",
            "gpu_out_of_memory",
        ) from error
    return manifest.model_copy(update={"device": str(backend), "device_remark": backend.remark})


def _groups(job: Job, task: LearnTask) -> list[list[AgentSpec]]:
    if job.conf.settings.learner.network.encoder:
        return [[spec] for spec in task.agents]
    by_steps = itertools.groupby(task.agents, lambda p: p.target_env_steps - p.start_env_steps)
    return [list(specs) for _, specs in by_steps]


def _train_group(
    job: Job, specs: list[AgentSpec], backend: Backend, before: LearnResult, *, is_last: bool
) -> LearnResult:
    """Return `before`, the manifest of the unit's earlier groups, with this one added."""
    learner, control = job.conf.settings.learner, job.control
    size, runs_copies = len(specs) * learner.num_envs, learner.traits.runs_copies
    with open_batch(job.recipe, size) if runs_copies else open_subproc_batch(job, size) as env:
        group = LearnGroup(job, specs, env, backend)
        trainer = group.trainer
        control.count_steps = lambda: before.env_steps + len(specs) * trainer.steps_taken
        if runs_copies and group.steps_left > 0:
            from kinlore.units.runners.a3c import lead  # Its lock is slow to import.

            lead(job, group)
        while group.steps_left > 0:
            trainer.learn_once(trainer.next_rollout(group.steps_left))
            control.safe_point(group.save)
        control.watch.switch("saving")
        if not is_last:
            group.save()
        files = group.write_outputs()
    metrics = {spec.name: own.metrics() for spec, own in zip(specs, trainer.stats, strict=True)}
    return LearnResult(
        env_steps=control.count_steps(),
        replay_steps=before.replay_steps + group.replay_steps + trainer.replay_steps,
        episodes_cut=before.episodes_cut + env.episodes_cut,
        files=before.files | files,
        metrics=before.metrics | metrics,
    )

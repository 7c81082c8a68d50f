"""Tell learning from noise, by the neurons that change together.

No two processors learn alike for long, so a host's weights cannot be checked by making them again.
But each gradient of a layer is a sum of outer products, of its inputs and its errors. So any run
from the same parent changes the same groups of rows, and of columns, in step. Noise does not.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array, unpack
from kinlore.envs.registry import open_batch
from kinlore.learn.backend import on_cpu
from kinlore.units.kinds.audit import AuditResult, AuditTask, Learning
from kinlore.units.kinds.learn import AgentSpec
from kinlore.units.runners.job import Job
from kinlore.units.runners.learn_group import LearnGroup

Matrices = Mapping[str, Array]
# As it is, and less what scaling explains: weight decay does that, and so could anyone.
Change = tuple[Matrices, Matrices]

_LEAST_STEPS, _LONGEST_WARM_UP = 1024, 2**15
_MOST_NEURONS = 256
# Noise has a likeness of up to 7, and two honest runs of the default network 30 or more. Where
# those are less alike than this, as in a very small network, nobody can be accused.
_TELLING = 12.0
_LEAST_SHARE = 0.25  # Of their likeness, which an honest host's is usually all of.


def check_learning(job: Job, task: AuditTask, question: Learning) -> AuditResult:
    runs = _Runs(job, task, question)
    (spec,) = question.task.agents
    start, ours = runs.learn(spec)
    theirs = _change(start, unpack(job.folder.read_input(question.checkpoint))[0])
    if (best := likeness(theirs, ours)) >= _TELLING:
        return AuditResult(replay_steps=runs.steps)
    other = runs.learn(spec.model_copy(update={"seed": task.seed}))[1]
    best, honest = max(best, likeness(theirs, other)), likeness(ours, other)
    # A long unit may end far from its parent, among other features.
    with contextlib.suppress(WorkError):
        onwards = spec.model_copy(update={"parent": question.checkpoint, "weights": None})
        best = max(best, likeness(theirs, runs.learn(onwards)[1]))
    is_noise = honest >= _TELLING and best < min(_TELLING, _LEAST_SHARE * honest)
    objection = "Its weights did not change as learning changes them." if is_noise else None
    return AuditResult(objection=objection, replay_steps=runs.steps)


def likeness(first: Change, second: Change) -> float:
    return min(map(_agreement, first, second))


def _agreement(first: Matrices, second: Matrices) -> float:
    """Return how far the changes' correlations agree, in the layer and side where they do most.

    It is in standard deviations of what `first` would score with random signs for its neurons.
    """
    scores = [0.0]
    for name in first.keys() & second.keys():
        for ours, theirs in zip(*map(_correlations, (first[name], second[name])), strict=True):
            products = ours * theirs
            scores.append(products.sum() / max(np.linalg.norm(products), 1e-9))
    return float(max(scores))


def _correlations(matrix: Array) -> Iterator[Array]:
    """Yield those of each pair of rows, and then of columns, less their mean."""
    for rows in (matrix[:_MOST_NEURONS], matrix.T[:_MOST_NEURONS]):
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
        pairs = (rows @ rows.T)[np.triu_indices(len(rows), 1)]
        yield pairs - pairs.mean()


def _change(start: Mapping[str, Array], end: Mapping[str, Array]) -> Change:
    whole, unscaled = {}, {}
    for name, array in start.items():
        if (before := array.squeeze().astype(np.float64)).ndim > 1:
            before = before.reshape(len(before), -1)
            after, used = end[name].reshape(before.shape), before != 0
            scale = np.median(after[used] / before[used]) if used.any() else 1
            whole[name], unscaled[name] = after - before, after - scale * before
    return whole, unscaled


class _Runs:
    def __init__(self, job: Job, task: AuditTask, question: Learning) -> None:
        theirs = {"task": question.task, "seeds": task.assigned_seeds}
        self._job = replace(job, conf=job.conf.model_copy(update=theirs))
        with job.control.loading():
            self._backend = on_cpu(job.recipe)
        self.steps = 0

    def learn(self, spec: AgentSpec) -> tuple[dict[str, Array], Change]:
        """Learn as at the start of the unit. Return the first weights, and their change."""
        job = self._job
        with open_batch(job.recipe, job.conf.settings.learner.num_envs) as env:
            group = LearnGroup(job, [spec], env, self._backend)
            trainer = group.trainer
            state = trainer.states()[0]
            start = {name: state[name].copy() for name in trainer.trained_names()}
            change = _change(start, start)
            while group.steps_left > 0 and trainer.steps_taken < _LONGEST_WARM_UP:
                trainer.learn_once(trainer.next_rollout(group.steps_left))
                job.control.pulse()
                if trainer.steps_taken >= min(_LEAST_STEPS, group.steps):
                    change = _change(start, trainer.states()[0])
                    if any(matrix.any() for matrix in change[0].values()):
                        break
        self.steps += env.steps_taken + group.replay_steps
        return start, change

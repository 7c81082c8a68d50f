"""The `evaluate` unit: score an agent, and any rivals beside it."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.seeds import stream
from kinlore.base.tensors import section, unpack
from kinlore.corpus.discovery import pack_discoveries, record
from kinlore.envs.registry import open_for_episodes
from kinlore.learn.algorithms.trainer import trainer_class
from kinlore.learn.backend import on_cpu
from kinlore.learn.collect.evaluation import play
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.kinds.evaluate import Episodes, EvaluateResult, EvaluateTask
from kinlore.units.runners.job import Job

_KEPT = 4


def run_evaluate(job: Job, task: EvaluateTask) -> EvaluateResult:
    with job.control.loading():
        algorithm = trainer_class(job.recipe, on_cpu(job.recipe))
    networks = [section("network", unpack(job.folder.read_input(b))[0]) for b in task.inputs()]
    policy = algorithm.policy(job.recipe, networks)
    job.control.watch.switch("acting")
    seeds = range(task.first_seed, task.first_seed + task.episodes)
    rng = None if task.deterministic else stream(task.first_seed, "actions")
    with open_for_episodes(job.recipe, task.episodes, agents=len(networks)) as env:
        first, *rivals = map(_by_metric, play(env, policy, seeds, rng))
        # Each copy still holds its last episode. A later replay shows if an edit matters.
        lanes = env.rows[env.lengths > 0]
        played = [record(env, row) for row in lanes[np.argsort(-env.returns[lanes])][:_KEPT]]
    return EvaluateResult(
        files=job.folder.write_output(DISCOVERIES_FILE, pack_discoveries(played)),
        eval_steps=env.steps_taken,
        episodes_cut=env.episodes_cut,
        episodes=first,
        rivals=dict(zip(task.rivals, rivals, strict=True)),
    )


def _by_metric(results: Sequence[dict[str, float]]) -> Episodes:
    episodes = {}
    for name in dict.fromkeys(name for result in results for name in result):
        # Many environments mention success only when it happens.
        counted = [result for result in results if name in result or name == "success"]
        episodes[name] = tuple(result.get(name, 0.0) for result in counted)
    return episodes

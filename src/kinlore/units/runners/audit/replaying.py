"""Tell a false claim from an environment that has stopped replaying."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.seeds import stream
from kinlore.corpus.discovery import Discovery, unpack_discoveries
from kinlore.corpus.replay import replay, watch_states
from kinlore.corpus.replay_check import check_replay
from kinlore.corpus.retention import within
from kinlore.envs.batch import BatchEnv
from kinlore.envs.registry import for_proof, open_for_episodes
from kinlore.units.kinds.audit import AuditResult, AuditTask, Replaying
from kinlore.units.runners.job import Job

_MOST_STEPS = 20_000  # For each of the two kinds of episode.
_MOST_REPEATS = 256  # A claim may have come of a rare chance.


def check_replaying(job: Job, task: AuditTask, question: Replaying) -> AuditResult:
    job.control.watch.switch("replaying")
    check = check_replay(job.recipe, stream(task.seed))
    proved, disputed = (
        unpack_discoveries(job.folder.read_input(blob)) if blob else []
        for blob in (question.proved, question.disputed)
    )
    with open_for_episodes(for_proof(job.recipe), _MOST_REPEATS) as env:
        problem = check.problem or _changed(env, proved, question.exact) or _varies(env, disputed)
    return AuditResult(replay_problem=problem, replay_steps=check.steps + env.steps_taken)


def _changed(env: BatchEnv, proved: Sequence[Discovery], exact: bool) -> str | None:
    proved = within(proved, len(proved), _MOST_STEPS)
    pairs = zip(proved, replay(env, proved), strict=True)
    objections = [found for path, trace in pairs if (found := trace.objection(path, env))]
    # The server itself may have moved to a processor that rounds otherwise.
    if len(objections) > (0 if exact else len(proved) / 2):
        return f"an episode that once replayed no longer does, since {objections[0]}"
    return None


def _varies(env: BatchEnv, claims: Sequence[Discovery]) -> str | None:
    pairs = zip(claims, replay(env, claims), strict=True)
    failed = next((claim for claim, trace in pairs if trace.objection(claim, env)), None)
    if failed is None:
        return "a discovery that failed its replay has passed another" if claims else None
    repeats = min(max(_MOST_STEPS // len(failed), 2), _MOST_REPEATS)
    first, *others = replay(env, [failed] * repeats, watch_states)
    if all(o.total == first.total and np.array_equal(o.watched, first.watched) for o in others):
        return None
    return (
        f"the same actions from seed {failed.seed} do not always play alike. Either some state "
        "survives reset, or some randomness is not drawn from self.np_random"
    )

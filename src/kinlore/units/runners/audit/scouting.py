"""Tell whether a scout searched, by starting its unit again."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from kinlore.corpus.discovery import unpack_discoveries
from kinlore.corpus.trail import Trail
from kinlore.units.control import Control
from kinlore.units.kinds.audit import AuditResult, AuditTask, Scouting
from kinlore.units.runners.job import Job
from kinlore.units.runners.scout import run_scout

_MOST_SECONDS = 30.0
_TELLING_SEEDS = 4  # With fewer, a policy that rounds otherwise may have chosen others.
_DEVIATIONS = 4.5  # Between two counts of finds, which chance gives less than once in 100,000.


def check_scouting(job: Job, task: AuditTask, question: Scouting) -> AuditResult:
    shown = unpack_discoveries(job.folder.read_input(question.claims)) if question.claims else []
    question = question.model_copy(update={"solved": min(question.solved, len(shown))})
    trail, steps = _search(job, task, question)
    if objection := _objection(question, trail):
        # Whatever does not repeat here cannot be asked of the host.
        again, more = _search(job, task, question)
        shorter = min(len(trail.marks), len(again.marks))
        repeats = trail.marks[:shorter] == again.marks[:shorter]
        steps, objection = steps + more, objection if repeats else None
    return AuditResult(objection=objection, replay_steps=steps)


def _objection(question: Scouting, ours: Trail) -> str | None:
    missing = set(ours.marks) - set(question.trail)
    shares_seeds = question.exact or (question.same_code and len(ours.seeds) >= _TELLING_SEEDS)
    if missing and len(missing) == len(ours.marks) and (shares_seeds or not question.trail):
        return "Its scouting never ran: it went nowhere that the start of its unit leads."
    if missing and question.exact:
        return "Its scouting stopped early, or was of another unit."
    # Where rounding differs, the two searches part, and one may be the luckier.
    luck = 0 if question.exact else _DEVIATIONS * math.sqrt(ours.solved + question.solved)
    if ours.solved > question.solved + luck:
        return f"It reports {question.solved:,} finds, but its unit soon gives {ours.solved:,}."
    return None


def _search(job: Job, task: AuditTask, question: Scouting) -> tuple[Trail, int]:
    trail, deadline = Trail(), time.monotonic() + _MOST_SECONDS

    def is_enough(steps: int) -> bool:
        is_in_doubt = trail.solved > question.solved and not _objection(question, trail)
        return (steps >= question.depth and not is_in_doubt) or time.monotonic() > deadline

    control = _Until(job.control, is_enough)
    theirs = {"task": question.task, "seeds": task.assigned_seeds}
    conf = job.conf.model_copy(update=theirs | {"target_env_steps": question.steps})
    try:
        result = run_scout(replace(job, conf=conf, control=control, trail=trail), question.task)
    except _Enough:
        return trail, control.count_steps()
    finally:
        job.folder.clear_output()
    trail.solved = result.solved
    return trail, result.env_steps


class _Enough(BaseException):
    pass


class _Until(Control):
    """It ends the search at a safe point, since a unit with fewer steps might search otherwise."""

    def __init__(self, outer: Control, is_enough: Callable[[int], bool]) -> None:
        super().__init__(lambda _: outer.pulse())
        self.watch, self._is_enough = outer.watch, is_enough

    def safe_point(self, save: Callable[[], None]) -> None:
        self.pulse()
        if self._is_enough(self.count_steps()):
            raise _Enough

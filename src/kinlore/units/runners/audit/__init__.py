"""The `audit` unit: repeat a little of a host's work, or see if the environment still replays."""

from kinlore.units.kinds.audit import AuditResult, AuditTask, Learning, Scouting
from kinlore.units.runners.audit.learning import check_learning
from kinlore.units.runners.audit.replaying import check_replaying
from kinlore.units.runners.audit.scouting import check_scouting
from kinlore.units.runners.job import Job


def run_audit(job: Job, task: AuditTask) -> AuditResult:
    question = task.question
    if isinstance(question, Learning):
        return check_learning(job, task, question)
    if isinstance(question, Scouting):
        return check_scouting(job, task, question)
    return check_replaying(job, task, question)

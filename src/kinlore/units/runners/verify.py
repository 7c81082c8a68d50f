"""The `verify` unit: replay claimed discoveries, and tighten those that hold."""

from dataclasses import replace

from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.corpus.explore.frontier_merge import take_reports
from kinlore.corpus.explore.opening import open_for_cells, open_for_paths
from kinlore.corpus.verify import verify
from kinlore.units.kinds.base import DISCOVERIES_FILE, FRONTIER_FILE
from kinlore.units.kinds.verify import VerifyResult, VerifyTask
from kinlore.units.runners.job import Job


def run_verify(job: Job, task: VerifyTask) -> VerifyResult:
    job.control.watch.switch("replaying")
    if task.claims is None:
        return _verify_reports(job, task)
    claims = unpack_discoveries(job.folder.read_input(task.claims))
    with open_for_paths(job.recipe, len(claims)) as env:
        verdicts = verify(
            env, claims, tighten=task.tighten != "no", thorough=task.tighten == "thoroughly"
        )
    proved = [
        replace(verdict, grew_from=claim.grew_from)
        for claim, verdict in zip(claims, verdicts, strict=True)
        if isinstance(verdict, Discovery)
    ]
    return VerifyResult(
        replay_steps=env.steps_taken,
        objections=tuple(verdict if isinstance(verdict, str) else None for verdict in verdicts),
        files=job.folder.write_output(DISCOVERIES_FILE, pack_discoveries(proved)),
    )


def _verify_reports(job: Job, task: VerifyTask) -> VerifyResult:
    folder = job.folder
    known = folder.read_input(task.frontier) if task.frontier else None
    reports = {name: folder.read_input(blob) for name, blob in task.reports.items()}
    with open_for_cells(job.recipe) as env:
        frontier, best, objection = take_reports(env, known, reports, task.baseline)
        files = folder.write_output(FRONTIER_FILE, frontier.to_bytes(env))
        # What joins the corpus is replayed from its seed, in case a cached state misleads.
        records = [best] if best and task.baseline.is_earned(best.total) else []
        objections = [v for v in verify(env, records, tighten=False) if isinstance(v, str)]
    proved = [] if objections else records
    return VerifyResult(
        replay_steps=env.steps_taken,
        objections=(objection, *objections),
        left_off=(frontier.seed, frontier.fine),
        record_holder=proved[0].finder if proved else None,
        files=files | folder.write_output(DISCOVERIES_FILE, pack_discoveries(proved)),
    )

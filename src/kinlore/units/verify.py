"""The `verify` unit: replay claimed discoveries, and tighten those that hold."""

from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.corpus.tighten import verify
from kinlore.envs.open import open_for_episodes
from kinlore.units.conf import DISCOVERIES_FILE, Manifest, VerifyTask
from kinlore.units.job import Job


def run_verify(job: Job, task: VerifyTask) -> Manifest:
    claims = unpack_discoveries(job.folder.read_input(task.claims))
    with open_for_episodes(job.recipe, len(claims)) as env:
        verdicts = verify(
            env, claims, tighten=task.tighten != "no", thorough=task.tighten == "thoroughly"
        )
    proved = [verdict for verdict in verdicts if isinstance(verdict, Discovery)]
    return Manifest(
        replay_steps=env.steps_taken,
        objections=tuple(verdict if isinstance(verdict, str) else None for verdict in verdicts),
        files=job.folder.write_output(DISCOVERIES_FILE, pack_discoveries(proved)),
    )

"""The `scout` unit: survey an environment, or search its seeds for successes."""

from kinlore.base.seeds import stream
from kinlore.corpus.discovery import Discovery, pack_discoveries
from kinlore.corpus.scout import Scout
from kinlore.corpus.survey import Baseline, check_replay, play_randomly, training_seeds
from kinlore.envs.open import open_batch
from kinlore.units.conf import DISCOVERIES_FILE, Manifest, ScoutTask
from kinlore.units.job import Job

_TWIN_COPIES, _REAL_COPIES = 64, 4
_SURVEY_COPIES = 8
_EXHAUSTED_SEEDS_TO_GIVE_UP = 2


def run_scout(job: Job, task: ScoutTask) -> Manifest:
    return _search(job, task, task.baseline) if task.baseline else _survey(job, task)


def _survey(job: Job, task: ScoutTask) -> Manifest:
    rng, steps = stream(task.seed), job.conf.target_env_steps
    check = check_replay(job.recipe, rng)
    if check.problem:
        return Manifest(replay_steps=check.steps, replay_problem=check.problem)
    # Few enough copies that their episodes end.
    copies = min(max(steps // (2 * job.conf.settings.max_episode_steps), 1), _SURVEY_COPIES)
    with open_batch(job.recipe, copies) as env:
        job.control.count_steps = lambda: env.steps_taken
        baseline = play_randomly(env, rng, steps)
    return Manifest(
        env_steps=env.steps_taken,
        replay_steps=check.steps,
        episodes_cut=env.episodes_cut,
        baseline=baseline.model_copy(update={"has_chance": check.has_chance}),
    )


def _search(job: Job, task: ScoutTask, baseline: Baseline) -> Manifest:
    rng, steps = stream(task.seed), job.conf.target_env_steps
    found: list[Discovery] = []
    exhausted_seeds, exhausted = 0, False
    with open_batch(job.recipe, _TWIN_COPIES if job.conf.facts.twin else _REAL_COPIES) as env:
        job.control.count_steps = lambda: env.steps_taken
        scout = Scout(env, baseline, rng)
        while env.steps_taken < steps and len(found) != task.wanted and not exhausted:
            allowed = min(job.conf.settings.corpus.steps_per_seed, steps - env.steps_taken)
            search = scout.search(int(training_seeds(rng, 1)[0]), allowed)
            found += [search.found] if search.found else []
            exhausted_seeds = exhausted_seeds + 1 if search.exhausted else 0
            exhausted = task.wanted is not None and exhausted_seeds >= _EXHAUSTED_SEEDS_TO_GIVE_UP
    return Manifest(
        env_steps=env.steps_taken,
        solved=len(found),
        exhausted=exhausted,
        files=job.folder.write_output(DISCOVERIES_FILE, pack_discoveries(found)) if found else {},
    )

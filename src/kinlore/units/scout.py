"""The `scout` unit: survey an environment, or search its seeds for successes."""

import math

import numpy as np

from kinlore.base.seeds import TRAINING, stream
from kinlore.corpus.cells import can_refine
from kinlore.corpus.discovery import Discovery, pack_discoveries
from kinlore.corpus.frontier import Frontier
from kinlore.corpus.handover import VERIFYING_SHARE, write_report
from kinlore.corpus.scout import Scout
from kinlore.corpus.survey import Baseline, check_replay, play_randomly, training_seeds
from kinlore.envs.batch import BatchEnv
from kinlore.envs.open import open_batch, open_for_search
from kinlore.units.conf import DISCOVERIES_FILE, FRONTIER_FILE, Manifest, ScoutTask
from kinlore.units.job import Job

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
        baseline=baseline.model_copy(
            update={"has_chance": check.has_chance, "same_start": check.same_start}
        ),
    )


def _search(job: Job, task: ScoutTask, baseline: Baseline) -> Manifest:
    rng, steps = stream(task.seed), job.conf.target_env_steps
    found: list[Discovery] = []
    files: dict[str, str] = {}
    exhausted_seeds, exhausted, left_off = 0, False, None
    with open_for_search(job.recipe) as env:
        job.control.count_steps = lambda: env.steps_taken
        scout, frontier = Scout(env, baseline, rng), _first_frontier(job, task, env, rng)
        while env.steps_taken < steps and len(found) != task.wanted and not exhausted:
            seed_steps = (task.steps_per_seed or math.inf) - frontier.steps
            search = scout.search(frontier, int(min(steps - env.steps_taken, seed_steps)))
            given_up = frontier.steps >= (task.steps_per_seed or math.inf)
            if search.ending == "unfinished" and not given_up:
                found += [search.found] if search.found else []
                report = write_report(env, frontier, int(VERIFYING_SHARE * steps))
                files |= job.folder.write_output(FRONTIER_FILE, report)
                left_off = frontier.seed, frontier.fine
                break
            best = search.found or scout.earned(frontier)
            found += [best] if best else []
            dead_end = search.ending == "exhausted" and best is None
            if dead_end and not frontier.fine and can_refine(env):
                frontier = Frontier(frontier.seed, fine=True)
                continue
            exhausted_seeds = exhausted_seeds + 1 if dead_end else 0
            exhausted = task.wanted is not None and exhausted_seeds >= _EXHAUSTED_SEEDS_TO_GIVE_UP
            # Where only fine cells gave a success, the next seed will need them too.
            frontier = Frontier(_new_seed(job, rng), fine=frontier.fine and best is not None)
    if found:
        files |= job.folder.write_output(DISCOVERIES_FILE, pack_discoveries(found))
    return Manifest(
        env_steps=env.steps_taken,
        solved=len(found),
        exhausted=exhausted,
        left_off=left_off,
        files=files,
    )


def _first_frontier(job: Job, task: ScoutTask, env: BatchEnv, rng: np.random.Generator) -> Frontier:
    if task.frontier:
        return Frontier.from_bytes(env, job.folder.read_input(task.frontier))
    return Frontier(_new_seed(job, rng) if task.first_seed is None else task.first_seed)


def _new_seed(job: Job, rng: np.random.Generator) -> int:
    return int(training_seeds(rng, 1, job.conf.assigned_seeds or TRAINING)[0])

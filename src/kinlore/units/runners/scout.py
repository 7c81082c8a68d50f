"""The `scout` unit: survey an environment, or search its seeds for successes."""

from kinlore.base.seeds import stream
from kinlore.corpus.explore.opening import open_for_cells
from kinlore.corpus.random_baseline import play_randomly
from kinlore.corpus.replay_check import check_replay, with_new_copies
from kinlore.envs.registry import open_batch
from kinlore.units.kinds.scout import ScoutResult, ScoutTask
from kinlore.units.runners.job import Job
from kinlore.units.runners.scout_loop import ScoutLoop

_SURVEY_COPIES = 8


def run_scout(job: Job, task: ScoutTask) -> ScoutResult:
    job.control.watch.switch("searching")
    if task.baseline is None:
        return _survey(job, task)
    with open_for_cells(job.recipe) as env:
        job.control.count_steps = lambda: env.steps_taken
        return ScoutLoop(job, task, task.baseline, env).run()


def _survey(job: Job, task: ScoutTask) -> ScoutResult:
    rng, steps = stream(task.seed), job.conf.target_env_steps
    check = check_replay(job.recipe, rng)
    if check.problem:
        return ScoutResult(replay_steps=check.steps, replay_problem=check.problem)
    # Few enough copies that their episodes end.
    copies = min(max(steps // (2 * job.conf.settings.max_episode_steps), 1), _SURVEY_COPIES)
    recipe = with_new_copies(job.recipe) if check.new_copies else job.recipe
    with open_batch(recipe, copies) as env:
        job.control.count_steps = lambda: env.steps_taken
        baseline = play_randomly(env, rng, steps)
    found = {name: getattr(check, name) for name in ("has_chance", "same_start", "new_copies")}
    return ScoutResult(
        env_steps=env.steps_taken,
        replay_steps=check.steps,
        episodes_cut=env.episodes_cut,
        baseline=baseline.model_copy(update=found),
    )

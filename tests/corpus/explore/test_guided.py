import contextlib

import numpy as np
from support import CORRIDOR, Bench, StopAt, recipe_for, search

from kinlore.corpus.discovery import unpack_discoveries
from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.go_explore import Guide, Scout
from kinlore.corpus.explore.weak_spots import try_policy
from kinlore.corpus.random_baseline import Baseline
from kinlore.corpus.replay import replay, watch_states
from kinlore.corpus.verify import find_loops
from kinlore.envs.registry import open_batch
from kinlore.units.control import Control, Stopped
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.runners.run import run_unit

SPARSE = Baseline(threshold=0, cell_widths=(1.0,))


def walker(env, gets_stuck):
    """It walks the corridor, except where it `gets_stuck`."""
    return Guide(lambda rows: np.where(gets_stuck(env.observations[0][:rows]), 0, 2), reach=30)


def steps_to_solve(gets_stuck):
    env = open_batch(recipe_for(CORRIDOR, {"env_kwargs.length": 20}), 4)
    guide = gets_stuck and walker(env, gets_stuck)
    scout = Scout(env, SPARSE, np.random.default_rng(0), guide)
    assert all(search(scout, Frontier(seed), 100_000).found for seed in range(5))
    return env.steps_taken


def test_a_scout_is_quick_with_a_good_policy_and_gets_past_a_bad_one():
    assert steps_to_solve(lambda places: places < 0) < steps_to_solve(None) / 4
    assert steps_to_solve(lambda places: places == 9) > 0


def test_only_seeds_on_which_the_policy_fails_are_searched_and_some_from_where_it_got():
    env = open_batch(recipe_for(CORRIDOR), 40)
    guide = walker(env, lambda places: places == 0)
    trial = try_policy(env, guide, SPARSE, range(40), np.random.default_rng(0))
    env.reset(env.rows, range(40))
    hopeless = np.flatnonzero(env.observations[0][:, 0] == 0).tolist()
    assert [spot.seed for spot in trial.weak_spots] == hopeless
    assert trial.solved == 40 - len(hopeless) > 0
    lengths = [len(spot) for spot in trial.weak_spots]
    assert min(lengths) == 0 < max(lengths) < 30


def test_a_search_goes_on_from_the_furthest_stage():
    env = open_batch(recipe_for("MiniGrid-ObstructedMaze-Full-v1"), 64)
    frontier, rng = Frontier(0), np.random.default_rng(0)
    search(Scout(env, SPARSE, rng), frontier, 60_000)
    stages = [env.stage_of(path.saved_state.snapshot) for path in frontier.choose(rng, 200)]
    assert frontier.stage > -8
    assert 0.75 < stages.count(frontier.stage) / 200 < 1


def test_a_scout_unit_plays_the_best_agent_shortens_its_finds_and_survives_being_cut():
    bench = Bench("MiniGrid-DoorKey-6x6-v0", {"env_steps": 400_000, "population.generations": 400})
    lease = bench.run(until=lambda lease: getattr(lease.conf.task, "policy", None))
    task = lease.conf.task.model_copy(update={"wanted": 6})
    conf = lease.conf.model_copy(update={"target_env_steps": 40_000, "task": task})
    folder = bench.lay_out(lease.model_copy(update={"conf": conf}))
    whole = run_unit(folder.path, Control())
    assert whole.tried >= whole.solved_by_policy + whole.solved and whole.solved == 6
    found = unpack_discoveries(folder.read_output(DISCOVERIES_FILE, whole))
    traces = replay(open_batch(recipe_for(conf.settings.env), 6), found, watch_states)
    assert all(trace.total > 0 and not find_loops(trace) for trace in traces)

    for stops in range(100):  # noqa: B007
        with contextlib.suppress(Stopped):
            resumed = run_unit(folder.path, StopAt(3))
            break
    times = {"seconds", "phases"}
    assert stops and resumed.model_dump(exclude=times) == whole.model_dump(exclude=times)


def test_scouts_go_on_beside_an_agent_that_fails_however_short_its_generations():
    failing = {"learner.lr": 1e-9, "population.size": 1, "corpus.recent": 0}
    budget = {"env_steps": 120_000, "population.generations": 12, "corpus.scout_share": 0.8}
    bench = Bench("MiniGrid-DoorKey-8x8-v0", failing | budget | {"corpus.solved_seeds": 1})
    lease = bench.run(
        until=lambda lease: (
            lease.conf.task.kind == "scout"
            and bench.status.generation >= 6
            and bench.status.corpus.discoveries >= 2
        )
    )
    assert lease.conf.task.policy

"""The MiniGrid twin's kernels against its array operations. test_twin.py has the real package."""

import functools
from dataclasses import astuple, replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import recipe_for, search

from kinlore.base.errors import WorkError
from kinlore.base.native import loader
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.explore.frontier import Frontier
from kinlore.corpus.explore.go_explore import Scout
from kinlore.corpus.random_baseline import Baseline
from kinlore.corpus.replay import replay, unwatched, watch_observations, watch_states
from kinlore.envs.backends.minigrid import compiled
from kinlore.envs.backends.minigrid.batch import MiniGridBatch
from kinlore.envs.backends.minigrid.layouts import draw_integer
from kinlore.envs.backends.minigrid.twin import DIRECTION, POSITION
from kinlore.envs.batch import hash_rows
from kinlore.envs.registry import open_batch

# One of each ending, with boxes, lava, and a view through walls.
TASKS = [
    *("DoorKey-5x5-v0", "Fetch-5x5-N2-v0", "GoToObject-6x6-N2-v1", "LavaGapS5-v0", "MemoryS7-v0"),
    *("ObstructedMaze-1Dlhb-v0", "PutNear-6x6-N2-v1", "RedBlueDoors-6x6-v0", "Unlock-v0"),
]
ROWS, STEPS = 16, 12
seeds = st.integers(0, 2**31 - 1)


@functools.cache
def both(task):
    fast = open_batch(recipe_for(f"MiniGrid-{task}", {"max_episode_steps": 200}), ROWS)
    assert isinstance(fast, compiled.CompiledBatch)
    return fast, MiniGridBatch(fast.recipe, ROWS, fast.twin)


def scouted_states(env, seed, rng):
    """Random play from the start would seldom hold a key or open a door."""
    frontier = Frontier(seed, fine=True)
    search(Scout(env, Baseline(threshold=1), rng), frontier, 4000)
    return [path.saved_state for path in frontier.choose(rng, ROWS)]


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=5)
@given(seed=seeds)
def test_kernels_and_arrays_step_alike(task, seed):
    (fast, arrays), rng = both(task), np.random.default_rng(seed)
    states, rows = scouted_states(fast, seed, rng), rng.permutation(ROWS)
    for env in (fast, arrays):
        env.restore(rows, states)
    for _ in range(3 * STEPS):
        actions = rng.integers(7, size=(len(rows), 1))
        np.testing.assert_equal(fast.step(rows, actions), outcome := arrays.step(rows, actions))
        np.testing.assert_equal(fast.state, arrays.state)
        np.testing.assert_equal(fast.observations, arrays.observations)
        if not len(rows := rows[~outcome.ended]):
            break


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=3)
@given(seed=seeds, fine=st.booleans(), most_steps=st.integers(1, 2 * ROWS * STEPS))
def test_bursts_give_what_single_steps_give(task, seed, fine, most_steps):
    (fast, arrays), rng = both(task), np.random.default_rng(seed)
    states, actions = scouted_states(fast, seed, rng), rng.integers(7, size=(ROWS, STEPS, 1))
    row, expected = arrays.rows[:1], []
    for burst, state in enumerate(states):
        arrays.restore(row, [state])
        for action in actions[burst]:
            ended = arrays.step(row, action[None]).ended[0]
            key = hash_rows(arrays.landmarks(row, fine=fine))[0]
            expected.append((burst, key, ended, arrays.saved_state(0)))
            if ended:
                break
    expected, before = expected[:most_steps], fast.steps_taken
    played = fast.play_bursts(states, actions, most_steps, fine=fine)
    assert fast.steps_taken - before == len(expected)
    arrivals = zip(played.origins, hash_rows([played.landmarks]), played.ended, strict=True)
    steps = [a for a, visits in zip(arrivals, played.visits, strict=True) for _ in range(visits)]
    assert steps == [step[:3] for step in expected]
    for index, step in enumerate(played.visits.cumsum() - played.visits):
        got, wanted = played.saved_state(index), expected[step][3]
        assert np.array_equal(got.actions, wanted.actions)
        assert replace(got, actions=None) == replace(wanted, actions=None)
        assert (played.totals[index], played.lengths[index]) == (got.total, len(got.actions))


@pytest.mark.parametrize("task", TASKS)
@settings(max_examples=3)
@given(seed=seeds)
def test_a_replay_in_one_call_gives_what_single_steps_give(task, seed):
    (fast, arrays), rng = both(task), np.random.default_rng(seed)
    paths = [
        Discovery(start.seed, np.concatenate([start.actions, rng.integers(7, size=(more, 1))]), 0)
        for start, more in zip(
            scouted_states(fast, seed, rng), rng.integers(1, 250, ROWS), strict=True
        )
    ]
    hidden = (
        compiled.CompiledBatch(fast.recipe, 5, fast.twin),
        MiniGridBatch(fast.recipe, 5, fast.twin),
    )
    for env in hidden:
        env.hide_state()
    for pair, watch in product(
        [(fast, arrays), hidden], [unwatched, watch_states, watch_observations]
    ):
        before = [env.steps_taken for env in pair]
        np.testing.assert_equal(*(list(map(astuple, replay(env, paths, watch))) for env in pair))
        assert pair[0].steps_taken - before[0] == pair[1].steps_taken - before[1]


@pytest.mark.parametrize(("field", "value"), [(POSITION, -5), (POSITION, 10**9), (DIRECTION, 4)])
def test_a_damaged_snapshot_is_refused(field, value):
    env, _ = both(TASKS[0])
    env.reset(env.rows, env.rows)
    env.state[0][0, field] = value
    damaged = [env.saved_state(0)]
    with pytest.raises(WorkError, match="impossible state"):
        env.restore(env.rows[:1], damaged)
    with pytest.raises(WorkError, match="impossible state"):
        env.play_bursts(damaged, np.zeros((1, 1, 1), int), 1, fine=False)


@pytest.mark.parametrize("action", [-1, 7])
def test_an_action_outside_the_space_is_refused(action):
    env, _ = both(TASKS[0])
    env.reset(env.rows, env.rows)
    with pytest.raises(WorkError, match="impossible state or action"):
        env.step(env.rows[:1], np.array([[action]]))
    with pytest.raises(WorkError, match="impossible state or action"):
        replay(env, [Discovery(0, np.array([[0], [action]]), 0)])


def test_scouts_use_arrays_where_machine_code_is_forbidden(monkeypatch, capsys):
    def forbid(*_):
        raise PermissionError("no executable memory")

    monkeypatch.setattr(loader.linker, "entry_points", forbid)
    monkeypatch.setattr(compiled, "kernels", compiled.kernels.__wrapped__)
    env = open_batch(recipe_for("MiniGrid-DoorKey-6x6-v0"), 64)
    assert type(env) is MiniGridBatch
    assert "no executable memory" in capsys.readouterr().err
    scout = Scout(env, Baseline(threshold=0), np.random.default_rng(0))
    assert search(scout, Frontier(0), 100_000).found.total > 0


@given(seeds, st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 2**33))))
def test_layouts_draw_the_integers_of_numpy_among_its_other_draws(seed, ranges):
    ours, theirs = np.random.default_rng(seed), np.random.default_rng(seed)
    for low, span in ranges:
        assert draw_integer(ours, low, low + span) == theirs.integers(low, low + span)
        if low % 2:
            assert ours.permutation(3).tolist() == theirs.permutation(3).tolist()

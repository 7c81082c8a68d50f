import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import CORRIDOR, recipe_for

from kinlore.corpus.discovery import Discovery
from kinlore.corpus.replay import replay
from kinlore.corpus.verify import verify
from kinlore.envs.registry import open_batch

EMPTY_ROOM = open_batch(recipe_for("MiniGrid-Empty-5x5-v0"), 4)


def discovery(actions, total, seed=1):
    return Discovery(seed, np.array(actions)[:, None], total)


def tightened(env, actions, total, **options):
    (verdict,) = verify(
        open_batch(recipe_for(env), 2), [discovery(actions, total)], tighten=True, **options
    )
    return verdict.actions.ravel().tolist(), verdict.total


def test_a_detour_is_cut_and_the_replayed_return_is_kept():
    spin_then_walk = [0, 0, 0, 0, 2, 6, 2, 1, 2, 2]
    assert tightened("MiniGrid-Empty-5x5-v0", spin_then_walk, 0.91) == (
        [2, 2, 1, 2, 2],
        1 - 0.9 * 0.05,
    )


def test_a_cut_between_equal_observations_must_survive_replay():
    path = [0, 0, 1, 0, 2]
    assert tightened("toy_envs:HiddenSwitch-v0", path, 1.0) == (path, 1.0)
    assert tightened("toy_envs:HiddenSwitch-v0", path, 1.0, thorough=True) == ([1, 2], 1.0)


def test_false_claims_get_reasons_and_true_ones_pass():
    claims = [discovery([2] * 3, 1.0), discovery([2] * 3, 0.0), discovery([2] * 20, 1.0)]
    false, unfinished, too_long = verify(open_batch(recipe_for(CORRIDOR), 2), claims, tighten=False)
    assert false == "it claims a return of 1, but replay gives 0"
    assert len(unfinished) == 3
    assert too_long == "the episode ends after 12 of its 20 actions"


def test_a_masked_action_is_rejected_and_never_played():
    env = open_batch(recipe_for("toy_envs:Masked-v0"), 1)
    env.reset(env.rows, [1])
    claim = Discovery(1, env.observations[0].copy(), 0.0)
    assert verify(env, [claim], tighten=False) == ["action 1 is masked"]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=60), min_size=1, max_size=6))
def test_tightening_never_lengthens_or_lowers_and_always_replays(paths):
    traces = replay(EMPTY_ROOM, [discovery(path, 0) for path in paths])
    claims = [discovery(p[: len(t.rewards)], t.total) for p, t in zip(paths, traces, strict=True)]
    results = verify(EMPTY_ROOM, claims, tighten=True)
    for claim, result, trace in zip(claims, results, replay(EMPTY_ROOM, results), strict=True):
        assert len(result) <= len(claim)
        assert trace.total == result.total >= claim.total

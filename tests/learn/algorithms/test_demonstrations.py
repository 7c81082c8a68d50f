import numpy as np
import pytest
from support import CORRIDOR, recipe_for

from kinlore.corpus.discovery import Discovery
from kinlore.learn.algorithms import demonstrations
from kinlore.learn.algorithms.demonstrations import replay_corpus

WHOLE, PART = Discovery(1, np.full((12, 1), 2), 1.0), Discovery(2, np.full((5, 1), 2), 0.0)


@pytest.fixture(autouse=True)
def _new_slot():
    demonstrations._traces.clear()


def test_a_slot_replays_only_what_it_has_not_kept(monkeypatch):
    recipe = recipe_for(CORRIDOR)
    (first,), steps = replay_corpus(recipe, [WHOLE])
    (_, again), more_steps = replay_corpus(recipe, [PART, WHOLE])
    assert (steps, more_steps) == (12, 5)
    np.testing.assert_array_equal(again[1].watched, first[1].watched)
    assert [replay_corpus(recipe, [each])[1] for each in (PART, WHOLE)] == [0, 0]
    monkeypatch.setattr(demonstrations, "_MOST_KEPT_BYTES", first[1].watched[0].nbytes)
    assert [replay_corpus(recipe, [each])[1] for each in (PART, WHOLE)] == [0, 12]


def test_a_kept_trace_proves_no_false_return_and_serves_no_other_environment():
    recipe = recipe_for(CORRIDOR)
    replay_corpus(recipe, [WHOLE])
    assert replay_corpus(recipe, [Discovery(1, WHOLE.actions, 2.0)]) == ([], 0)
    assert replay_corpus(recipe_for(CORRIDOR, {"env_kwargs.length": 20}), [WHOLE]) == ([], 12)


def test_a_large_corpus_is_not_kept(monkeypatch):
    monkeypatch.setattr(demonstrations, "_MOST_KEPT_BYTES", 10)
    recipe = recipe_for(CORRIDOR)
    assert [replay_corpus(recipe, [WHOLE])[1] for _ in range(2)] == [12, 12]

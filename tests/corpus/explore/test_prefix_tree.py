import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import recipe_for

from kinlore.corpus.explore.prefix_tree import Prefixes, branches, distinct_steps, walk
from kinlore.envs.registry import open_batch

ROOM = open_batch(recipe_for("MiniGrid-Empty-8x8-v0"), 3)


def sequences_of(actions):
    return st.lists(st.lists(actions, min_size=1, max_size=7), max_size=20)


def prefixes_of(sequences):
    return {tuple(own[:end]) for own in sequences for end in range(1, len(own) + 1)}


# Actions that differ only in a later byte or column must not count as shared.
@given(sequences_of(st.tuples(st.sampled_from([0, 1, 256]), st.sampled_from([0, -1]))))
def test_only_steps_that_no_other_sequence_has_are_counted(sequences):
    prefixes = Prefixes()
    for index, own in enumerate(sequences):
        missing = prefixes_of([own]) - prefixes_of(sequences[:index])
        assert prefixes.steps_missing(np.array(own)) == len(missing)
        prefixes.add(np.array(own))
    assert distinct_steps(list(map(np.array, sequences))) == len(prefixes_of(sequences))


@given(sequences_of(st.integers(0, 2)))
def test_a_walk_reaches_the_end_of_each_sequence_and_repeats_no_step(sequences):
    ROOM.reset(ROOM.rows[:1], [0])
    start, before, reached = ROOM.saved_state(0), ROOM.steps_taken, []
    roots = branches([(np.array(own)[:, None], index) for index, own in enumerate(sequences)])
    for rows, arrivals in walk(ROOM, [(start, root) for root in roots]):
        for row, (state, labels) in zip(rows, arrivals, strict=True):
            assert state.snapshot == ROOM.saved_state(row).snapshot
            assert labels == sorted(labels)
            reached += [(label, state.actions.ravel().tolist()) for label in labels]
    assert sorted(reached) == list(enumerate(sequences))
    assert ROOM.steps_taken - before == len(prefixes_of(sequences))

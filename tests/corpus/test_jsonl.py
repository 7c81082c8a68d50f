import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import recipe_for

from kinlore.corpus.discovery import Discovery
from kinlore.corpus.jsonl import format_line, parse_lines

CARTPOLE, PENDULUM = recipe_for("CartPole-v1"), recipe_for("Pendulum-v1")
GOOD = {"env": "CartPole-v1", "seed": 1, "actions": [0, 1], "return": 2}


def parse(fields, recipe=CARTPOLE):
    (line,) = parse_lines(fields if isinstance(fields, str) else json.dumps(fields), recipe)
    return line.content


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{oops", "not JSON"),
        ("[", "each discovery whole on a line"),
        ("[1]", "not a JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("[" + "0," * 3_000_000, "longer than", id="long"),
        ('{"seed": 1, "seed": 2}', "'seed' is repeated"),
        ({"env": "CartPole-v1"}, "lacks seed, actions, return"),
        (GOOD | {"env": "Acrobot-v1"}, "its env is 'Acrobot-v1'"),
        (GOOD | {"env_kwargs": {"g": 1}}, "its env_kwargs are"),
        (GOOD | {"seed": -1}, "its seed is -1"),
        (GOOD | {"seed": 2**63}, "its seed is"),
        (GOOD | {"return": float("nan")}, "not a finite number"),
        (GOOD | {"actions": []}, "at least one"),
        (GOOD | {"actions": [0, 2]}, "action 2 is 2, outside"),
        (GOOD | {"actions": [0.5]}, "action 1 is 0.5, outside"),
        (GOOD | {"actions": [[0, 1]]}, "shape"),
        (GOOD | {"actions": [0] * 501}, "at most 500"),
    ],
)
def test_a_wrong_line_gets_its_reason(line, reason):
    assert reason in parse(line)


def test_blank_lines_are_skipped_but_counted():
    assert [line.number for line in parse_lines("\n{}\n  \n{}\n", CARTPOLE)] == [2, 4]


@given(st.lists(st.floats(-2, 2, width=32), min_size=1, max_size=20), st.integers(0, 2**63 - 1))
def test_continuous_actions_survive_json_to_the_bit(values, seed):
    discovery = Discovery(seed, np.array(values, np.float32)[:, None], -1.5)
    parsed = parse(format_line(discovery, PENDULUM), PENDULUM)
    assert (parsed.seed, parsed.actions.tobytes()) == (seed, discovery.actions.tobytes())


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3), st.lists
)


@given(st.sampled_from([*GOOD, "env_kwargs", "env_version"]), JSON)
def test_any_value_gives_a_reason_or_legal_actions(key, value):
    parsed = parse(GOOD | {key: value})
    assert isinstance(parsed, str) or set(parsed.actions.ravel()) <= {0, 1}

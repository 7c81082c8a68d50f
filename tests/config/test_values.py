import collections
import enum
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from kinlore.base.errors import InputError
from kinlore.config.keys import flatten
from kinlore.config.resolve import check
from kinlore.config.settings import Settings
from kinlore.config.values import decode, encode
from kinlore.config.yaml_text import parse_yaml, to_yaml

PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.text("aé #:$\n", max_size=5)
KEYS = st.integers() | st.text("ab", max_size=2) | st.tuples(st.integers(), st.booleans())
ARRAYS = arrays.arrays(
    st.sampled_from(["bool", "uint8", "int64", "float16", "float32", "float64"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=2),
)
VALUES = st.recursive(
    PLAIN | ARRAYS | st.sampled_from([Path("a/b.csv"), np.array([["#", "ab"]])]),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@given(VALUES)
def test_an_argument_survives_settings_json_and_yaml(value):
    given = {"env": "X", "env_kwargs": {"a": value}, "wrappers": ({"m.W": {"b": value}},)}
    stored = json.loads(json.dumps(check(flatten(given)).plain(), allow_nan=False))
    printed = parse_yaml(to_yaml(Settings(**stored).plain()), "conf.yaml", own=True)
    settings = check(flatten(printed))
    with np.printoptions(floatmode="unique"):
        assert repr(decode(settings.env_kwargs)) == repr({"a": value})
        assert repr(decode(settings.wrappers)) == repr([{"m.W": {"b": value}}])


@pytest.mark.parametrize(
    "value",
    [
        {1, 2},
        b"raw",
        len,
        enum.IntEnum("Level", "EASY").EASY,
        collections.namedtuple("Point", "x")(1),
        collections.defaultdict(int),
        np.array([None]),
        np.zeros(100_001),
        {"$array": {"dtype": "object", "shape": [1], "values": [1]}},
        {"$tuple": 3},
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_arrive_as_given_is_refused_by_name(value):
    with pytest.raises(InputError, match=r"env_kwargs\.prices holds"):
        flatten({"env_kwargs": {"prices": [value]}})


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(InputError, match="nested more than"):
        encode(endless, "it")

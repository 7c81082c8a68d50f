"""What a real environment and its wrappers hold, to see what survives a reset."""

import random
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from kinlore.envs.backends.gymnasium_batch import stream_state
from kinlore.envs.time_limit import layers

_DEEPEST, _MOST_VALUES = 4, 20_000  # For each attribute.
_PLAIN = (type(None), int, float, complex, str, bytes, range, np.generic)
_STATELESS = (gymnasium.Env, EnvSpec, type, ModuleType, FunctionType, MethodType)
_CURSOR = object()  # Stands for an iterator or an open file, which is there to move on.
_HIDDEN = object()  # Stands for an object that Python cannot look into, such as a physics engine.


class Attributes(NamedTuple):
    digests: dict[str, int]  # By names such as `MyEnv.score`.
    cursors: list[str]
    has_hidden: bool


def read_attributes(env: Any) -> Attributes:
    digests, cursors, has_hidden = {}, [], False
    for layer in layers(env):
        for name, held in vars(layer).items():
            values = list(islice(_values(held), _MOST_VALUES))
            has_hidden |= any(value is _HIDDEN for value in values)
            label = f"{type(layer).__name__}.{name}"
            cursors += [label] if any(value is _CURSOR for value in values) else []
            if not name.startswith("_kinlore"):
                digests[label] = hash(tuple(values))
    return Attributes(digests, cursors, has_hidden)


def _values(held: Any, depth: int = 0) -> Iterator[object]:
    if isinstance(held, _PLAIN):
        yield repr(held)
    elif isinstance(held, np.ndarray) and not held.dtype.hasobject:
        yield hash(held.ravel()[:_MOST_VALUES].tobytes())
    elif isinstance(held, np.random.Generator | np.random.RandomState):
        yield stream_state(held)
    elif isinstance(held, random.Random):
        yield held.getstate()
    elif isinstance(held, Iterator) or type(held).__name__ == "Generator":  # As PyTorch's is.
        yield _CURSOR
    elif isinstance(held, _STATELESS) or depth == _DEEPEST:
        return
    elif isinstance(held, set | frozenset):
        yield len(held)
    elif isinstance(held, Mapping | list | tuple | deque):
        yield len(held)
        for item in held.values() if isinstance(held, Mapping) else held:
            yield from _values(item, depth + 1)
    elif contents := getattr(held, "__dict__", None):
        yield from _values(dict(contents), depth)
    else:
        yield _HIDDEN

"""A MiniGrid square as one integer, and tables of what each square allows.

The low byte is the object as the agent sees it. The next bit marks the task's target, since two
objects can look alike. A box holds its contents, in the same form, in the bits above.
"""

from typing import Any

import numpy as np
from minigrid.core.constants import OBJECT_TO_IDX

LOOK = 0xFF
MARKED = 0x100
CONTENTS_SHIFT = 9
OPEN, CLOSED, LOCKED = range(3)
_STATES, _COLOURS = 3, 6


def look_of(kind: int, colour: int, state: int) -> int:
    return (kind * _COLOURS + colour) * _STATES + state


_looks = np.arange(LOOK + 1)
KIND, COLOUR, STATE = _looks // (_COLOURS * _STATES), _looks // _STATES % _COLOURS, _looks % _STATES
OBSERVED = np.stack([KIND, COLOUR, STATE], axis=1).astype(np.uint8)


def _is(*names: str) -> Any:
    return np.isin(KIND, [OBJECT_TO_IDX[name] for name in names])


EMPTY = look_of(OBJECT_TO_IDX["empty"], 0, 0)
GREY_WALL = look_of(OBJECT_TO_IDX["wall"], 5, 0)
IS_DOOR, IS_KEY, IS_BOX, IS_GOAL, IS_LAVA = map(_is, ("door", "key", "box", "goal", "lava"))
PORTABLE = _is("key", "ball", "box")
WALKABLE = _is("empty", "floor", "goal", "lava") | (IS_DOOR & (STATE == OPEN))
TRANSPARENT = ~(_is("wall") | (IS_DOOR & (STATE != OPEN)))

# [faced, held]: what toggling adds to the look that is faced.
_fits = IS_KEY & (COLOUR[:, None] == COLOUR)
_swings = IS_DOOR[:, None] & ((STATE != LOCKED)[:, None] | _fits)
SWING = (_swings * (np.where(STATE == OPEN, CLOSED, OPEN) - STATE)[:, None]).astype(np.int32)


def is_open(door: Any) -> Any:
    return (door & LOOK) % _STATES == OPEN


def encode(thing: Any, target: Any) -> int:
    if thing is None:
        return EMPTY
    square = look_of(*thing.encode()) | (MARKED if thing is target else 0)
    if thing.type == "box":
        square |= encode(thing.contains, target) << CONTENTS_SHIFT
    return square

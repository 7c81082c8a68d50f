"""How each family of MiniGrid tasks ends, beyond the goal and lava that all of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import minigrid
from gymnasium.wrappers import OrderEnforcing
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.minigrid_env import MiniGridEnv

from kinlore.envs.backends.minigrid.squares import EMPTY, LOOK, MARKED, is_open, look_of
from kinlore.envs.backends.minigrid.view import WIDEST_VIEW
from kinlore.envs.backends.namespace import AnyArray

LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE, DONE = range(7)
# Any release may change a task's rules. These are the first and last that were compared.
COMPARED = (3, 0), (3, 4)


class Move(NamedTuple):
    """One step of several rows, or of one in a kernel.

    Positions index a flat grid whose lines are `stride` long.
    """

    action: AnyArray
    position: AnyArray
    ahead: AnyArray
    held_before: AnyArray
    held: AnyArray
    first: AnyArray  # The two numbers that `Rules.read` took from the task.
    second: AnyArray
    stride: int
    width: int  # Of a row of `grids`, which lie end to end.
    grids: AnyArray
    origin: AnyArray  # Where its row begins.


def distances(move: Move, start: AnyArray, end: AnyArray) -> tuple[AnyArray, AnyArray]:
    stride = move.stride
    return abs(start % stride - end % stride), abs(start // stride - end // stride)


def square(move: Move, place: AnyArray) -> AnyArray:
    return move.grids[move.origin + place % move.width]


def shows(move: Move, place: AnyArray, look: AnyArray) -> AnyArray:
    return square(move, place) & LOOK == look


Place = Callable[[Any], int]  # From (x, y) to a flat position.


@dataclass(frozen=True, slots=True)
class Rules:
    judge: Callable[[Move], tuple[AnyArray, AnyArray]] | None = None  # Returns (won, lost).
    read: Callable[[Any, Place], tuple[int, int]] = lambda env, place: (0, 0)
    target: Callable[[Any], Any] = lambda env: None
    pickup_toggles: bool = False


def _look(kind: str, colour: str) -> int:
    return look_of(OBJECT_TO_IDX[kind], COLOR_TO_IDX[colour], 0)


def _place_of(env: Any, thing: Any, place: Place) -> int:
    index = next(index for index, other in enumerate(env.grid.grid) if other is thing)
    return place((index % env.width, index // env.width))


def _pick_up_target(move: Move) -> tuple[AnyArray, AnyArray]:
    won = (move.action == PICKUP) & (move.held & MARKED != 0)
    return won, won & False


def _fetch(move: Move) -> tuple[AnyArray, AnyArray]:
    right = move.held & LOOK == move.first
    return right, ~right & (move.held != EMPTY)


def _go_to(move: Move) -> tuple[AnyArray, AnyArray]:
    across, down = distances(move, move.position, move.first)
    won = (move.action == DONE) & (across + down == 1)
    return won, ~won & (move.action >= TOGGLE)


def _go_to_object(move: Move) -> tuple[AnyArray, AnyArray]:
    at, stride, wanted = move.position, move.stride, move.first
    beside = shows(move, at - 1, wanted) | shows(move, at + 1, wanted)
    beside |= shows(move, at - stride, wanted) | shows(move, at + stride, wanted)
    won = (move.action == DONE) & beside
    return won, ~won & (move.action >= TOGGLE)


def _memory(move: Move) -> tuple[AnyArray, AnyArray]:
    return move.position == move.first, move.position == move.second


def _put_near(move: Move) -> tuple[AnyArray, AnyArray]:
    wrong = (move.action == PICKUP) & (move.held != EMPTY) & (move.held & LOOK != move.first)
    tried = (move.action == DROP) & (move.held_before != EMPTY)
    across, down = distances(move, move.ahead, move.second)
    near = (across <= 1) & (down <= 1)
    won = tried & (move.held == EMPTY) & near
    return won, wrong | (tried & ~won)


def _put_near_object(move: Move) -> tuple[AnyArray, AnyArray]:
    near, lost = _put_near(move)
    won = near & (square(move, move.second) & MARKED != 0)
    return won, lost | (near & ~won)


def _red_then_blue(move: Move) -> tuple[AnyArray, AnyArray]:
    red, blue = is_open(square(move, move.first)), is_open(square(move, move.second))
    return blue & red, blue & ~red


def _unlock(move: Move) -> tuple[AnyArray, AnyArray]:
    won = (move.action == TOGGLE) & is_open(square(move, move.first))
    return won, won & False


_PICK_UP = Rules(_pick_up_target, target=lambda env: env.obj)
_PUT_NEAR = Rules(
    _put_near, lambda env, place: (_look(env.move_type, env.moveColor), place(env.target_pos))
)
_GO_TO = Rules(_go_to, lambda env, place: (place(env.target_pos), 0))

# By the class whose `step` the task runs. Dynamic-Obstacles is absent: its steps draw from the
# real package's random stream. So is BabyAI, whose missions are programs.
_RULES = {
    "MiniGridEnv": Rules(),
    "BlockedUnlockPickupEnv": _PICK_UP,
    "KeyCorridorEnv": _PICK_UP,
    "ObstructedMazeEnv": _PICK_UP,
    "UnlockPickupEnv": _PICK_UP,
    "GoToDoorEnv": _GO_TO,
    "GoToObjectEnv": Rules(
        _go_to_object, lambda env, place: (_look(env.targetType, env.target_color), 0)
    ),
    "FetchEnv": Rules(_fetch, lambda env, place: (_look(env.targetType, env.targetColor), 0)),
    "MemoryEnv": Rules(
        _memory,
        lambda env, place: (place(env.success_pos), place(env.failure_pos)),
        pickup_toggles=True,
    ),
    "PutNearEnv": Rules(
        _put_near_object, _PUT_NEAR.read, lambda env: env.grid.get(*env.target_pos)
    ),
    "RedBlueDoorEnv": Rules(
        _red_then_blue,
        lambda env, place: (
            _place_of(env, env.red_door, place),
            _place_of(env, env.blue_door, place),
        ),
    ),
    "UnlockEnv": Rules(_unlock, lambda env, place: (_place_of(env, env.door, place), 0)),
}
# These paid at the target's first square, even once it was gone.
_BEFORE_3_4 = {"GoToObjectEnv": _GO_TO, "PutNearEnv": _PUT_NEAR}
JUDGES = tuple(dict.fromkeys(r.judge for r in [*_RULES.values(), *_BEFORE_3_4.values()] if r.judge))


def rules_for(env: Any) -> Rules | None:
    """Return the rules of a task that the twin reproduces exactly, or None."""
    if type(env) is OrderEnforcing:
        env = env.env
    task = type(env)
    if not isinstance(env, MiniGridEnv) or not task.__module__.startswith("minigrid.envs."):
        return None
    for method in ("reset", "gen_obs", "gen_obs_grid", "_reward"):
        if getattr(task, method) is not getattr(MiniGridEnv, method):
            return None
    if env.agent_view_size > WIDEST_VIEW:
        return None
    release = tuple(int(part) for part in minigrid.__version__.split(".")[:2])
    if not COMPARED[0] <= release <= COMPARED[1]:
        return None
    return (_RULES | (_BEFORE_3_4 if release < (3, 4) else {})).get(
        task.step.__qualname__.partition(".")[0]
    )

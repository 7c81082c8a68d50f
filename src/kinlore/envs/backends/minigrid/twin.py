"""MiniGrid as operations on arrays of many copies. Layouts come from the real `reset(seed)`."""

import functools
from typing import Any

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.envs.backends.minigrid import squares
from kinlore.envs.backends.minigrid.layouts import WALL, one_wall, speed_up_resets
from kinlore.envs.backends.minigrid.rules import DROP, FORWARD, PICKUP, TOGGLE, Move, rules_for
from kinlore.envs.backends.minigrid.squares import EMPTY, GREY_WALL, LOOK
from kinlore.envs.backends.minigrid.view import Visibility, headings, view_offsets
from kinlore.envs.backends.namespace import NUMPY, AnyArray, Namespace
from kinlore.envs.backends.twin import State, Twin
from kinlore.envs.batch import Outcome
from kinlore.envs.codec import encode_text

# The state is a grid and a mission. A row of the grid is its padded squares, then these five.
POSITION, DIRECTION, HELD, FIRST, SECOND = range(-5, 0)
TURNS = np.array([-1, 1, 0, 0, 0, 0, 0], np.int32)
ACTIONS, EFFECTS = len(TURNS), 6


class MiniGridTwin(Twin):
    snapshot_format = "MiniGrid twin 1"

    def __init__(self, env: Any, xp: Namespace = NUMPY) -> None:
        super().__init__(env, xp)
        real = self.real
        if (rules := rules_for(real)) is None:
            raise WorkError("The installed minigrid has other rules for this task.", "env_error")
        speed_up_resets(real)
        self.rules, self._margin = rules, real.agent_view_size - 1
        self.stride = real.width + 2 * self._margin
        self.width = self.stride * (real.height + 2 * self._margin) - POSITION
        self.parts = list(real.observation_space)
        self.headings = xp.upload(headings(self.stride).astype(np.int32))
        self._offsets = xp.upload(view_offsets(real.agent_view_size, self.stride))
        self._visibility = Visibility(real.agent_view_size, xp)
        self._turns, self._observed = xp.upload(TURNS), xp.upload(squares.OBSERVED)
        self._effects, self._swing = xp.upload(effects_table()), xp.upload(squares.SWING.ravel())

    def _start(self, seed: int) -> list[Array]:
        with one_wall():
            return super()._start(seed)

    def read_state(self) -> list[Array]:
        real, margin = self.real, self._margin
        target, grid = self.rules.target(real), np.full(self.width, GREY_WALL, np.int32)
        inside = grid[:POSITION].reshape(-1, self.stride)[margin:-margin, margin:-margin]
        inside.flat[:] = [
            EMPTY
            if thing is None
            else GREY_WALL
            if thing is WALL
            else squares.encode(thing, target)
            for thing in real.grid.grid
        ]
        agent = (self.place(real.agent_pos), real.agent_dir, EMPTY)
        grid[POSITION:] = (*agent, *self.rules.read(real, self.place))
        return [grid, encode_text(real.mission)]

    def step(self, state: State, rows: AnyArray, actions: AnyArray, lengths: AnyArray) -> Outcome:
        xp, rules, grid = self._xp, self.rules, state[0]
        if rules.pickup_toggles:
            actions = xp.where(actions == PICKUP, TOGGLE, actions)
        flat, origin = grid.reshape(-1), rows * self.width
        position, direction, held_before, first, second = grid[rows, POSITION:].T
        ahead = position + xp.take(self.headings, direction)
        before = origin + ahead
        faced = flat[before]
        looks = (faced & LOOK) << 8 | held_before & LOOK
        effects = xp.take(self._effects, looks * ACTIONS + actions)
        walks, trades, swings, unpacks, won, lost = effects.T

        position, held = xp.where(walks, ahead, position), xp.where(trades, faced, held_before)
        swung = faced + xp.take(self._swing, looks) * swings
        left = xp.where(unpacks, faced >> squares.CONTENTS_SHIFT, swung)
        flat[before] = xp.where(trades, held_before, left)
        direction = (direction + self._turns[actions]) & 3
        grid[rows, POSITION:FIRST] = xp.stack([position, direction, held]).T

        if rules.judge:
            move = Move(
                actions, position, ahead, held_before, held, first, second, self.stride, self.width,
                flat, origin,
            )  # fmt: skip
            task_won, task_lost = rules.judge(move)
            won, lost = won | task_won, lost | task_lost
        limit = self.real.max_steps
        rewards = xp.where(won, 1 - 0.9 * (xp.cast(lengths, "float64") / limit), 0.0)
        return Outcome(rewards, won | lost, lengths >= limit)

    def observe(self, state: State, rows: AnyArray) -> list[AnyArray]:
        xp, (grid, missions) = self._xp, state
        position, direction, held = grid[rows, POSITION:FIRST].T
        places = xp.take(self._offsets, direction)
        places += (rows * self.width + position)[:, None, None]
        view = xp.cast(xp.take(grid.reshape(-1), places), "uint8")
        if not self.real.see_through_walls:
            view *= self._visibility.visible(view)
        view[:, view.shape[1] // 2, -1] = xp.cast(held, "uint8")
        parts = {
            "image": xp.take(self._observed, view),
            "direction": xp.cast(direction, "int64"),
            "mission": xp.take(missions, rows),
        }
        return [parts[name] for name in self.parts]

    def place(self, point: Any) -> int:
        return int((point[1] + self._margin) * self.stride + point[0] + self._margin)


@functools.cache
def effects_table() -> Array:
    """For each look faced, look held and action: whether it walks, trades what is held for what
    is faced, swings a door, unpacks a box, wins and loses.
    """
    faced, held, action = np.ogrid[: LOOK + 1, : LOOK + 1, :ACTIONS]
    walks, toggles = (action == FORWARD) & squares.WALKABLE[faced], action == TOGGLE
    picks_up = (action == PICKUP) & squares.PORTABLE[faced]
    effects = [
        walks,
        np.where(held == EMPTY, picks_up, (action == DROP) & (faced == EMPTY)),
        toggles,
        toggles & squares.IS_BOX[faced],
        walks & squares.IS_GOAL[faced],
        walks & squares.IS_LAVA[faced],
    ]
    return np.stack(np.broadcast_arrays(*effects), axis=-1).reshape(-1, EFFECTS)

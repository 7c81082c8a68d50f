"""MiniGrid as operations on arrays of many copies. Layouts come from the real `reset(seed)`."""

from typing import Any

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.envs.batch import Outcome
from kinlore.envs.codec import encode_text
from kinlore.envs.minigrid import squares
from kinlore.envs.minigrid.rules import DROP, FORWARD, PICKUP, TOGGLE, Move, rules_for
from kinlore.envs.minigrid.squares import EMPTY, LOOK
from kinlore.envs.minigrid.view import Light, headings, view_offsets
from kinlore.envs.namespace import NUMPY, AnyArray, Namespace
from kinlore.envs.twin import State, Twin

# The state is a grid and a mission. A row of the grid is its padded squares, then these five.
POSITION, DIRECTION, HELD, FIRST, SECOND = range(-5, 0)
_TURNS = np.array([-1, 1, 0, 0, 0, 0, 0], np.int32)


class MiniGridTwin(Twin):
    snapshot_format = "MiniGrid twin 1"

    def __init__(self, env: Any, xp: Namespace = NUMPY) -> None:
        super().__init__(env, xp)
        real = self.real
        if (rules := rules_for(real)) is None:
            raise WorkError("The installed minigrid has other rules for this task.", "env_error")
        self._rules, self._margin = rules, real.agent_view_size - 1
        self._stride = real.width + 2 * self._margin
        self._width = self._stride * (real.height + 2 * self._margin) - POSITION
        self._parts = list(real.observation_space)
        self.headings = xp.upload(headings(self._stride).astype(np.int32))
        self._offsets = xp.upload(view_offsets(real.agent_view_size, self._stride))
        self._light = Light(real.agent_view_size, xp)
        self._turns, self._observed = xp.upload(_TURNS), xp.upload(squares.OBSERVED)
        self._walkable, self._portable = xp.upload(squares.WALKABLE), xp.upload(squares.PORTABLE)
        self._goal, self._lava = xp.upload(squares.IS_GOAL), xp.upload(squares.IS_LAVA)
        self._box, self._swing = xp.upload(squares.IS_BOX), xp.upload(squares.SWING.ravel())

    def read_state(self) -> list[Array]:
        real, margin = self.real, self._margin
        target, grid = self._rules.target(real), np.full(self._width, squares.GREY_WALL, np.int32)
        inside = grid[:POSITION].reshape(-1, self._stride)[margin:-margin, margin:-margin]
        inside[:] = np.reshape(
            [squares.encode(thing, target) for thing in real.grid.grid], inside.shape
        )
        agent = (self._place(real.agent_pos), real.agent_dir, EMPTY)
        grid[POSITION:] = (*agent, *self._rules.read(real, self._place))
        return [grid, encode_text(real.mission)]

    def step(self, state: State, rows: AnyArray, actions: AnyArray, lengths: AnyArray) -> Outcome:
        xp, rules, grid = self._xp, self._rules, state[0]
        if rules.pickup_toggles:
            actions = xp.where(actions == PICKUP, TOGGLE, actions)
        flat, origin = grid.reshape(-1), rows * self._width
        position, direction, held_before, first, second = grid[rows, POSITION:].T
        ahead = position + xp.take(self.headings, direction)
        faced = flat[origin + ahead]
        look = xp.cast(faced & LOOK, "int64")

        walks = (actions == FORWARD) & self._walkable[look]
        position = xp.where(walks, ahead, position)
        trades = xp.where(
            held_before == EMPTY,
            (actions == PICKUP) & self._portable[look],
            (actions == DROP) & (faced == EMPTY),
        )
        held = xp.where(trades, faced, held_before)
        swung = faced + self._swing[look * (LOOK + 1) + (held_before & LOOK)]
        toggled = xp.where(self._box[look], faced >> squares.CONTENTS_SHIFT, swung)
        left_ahead = xp.where(actions == TOGGLE, toggled, faced)
        flat[origin + ahead] = xp.where(trades, held_before, left_ahead)
        grid[rows, POSITION] = position
        grid[rows, DIRECTION] = (direction + self._turns[actions]) & 3
        grid[rows, HELD] = held

        won, lost = walks & self._goal[look], walks & self._lava[look]
        if rules.judge:
            task_won, task_lost = rules.judge(
                Move(
                    actions, position, ahead, held_before, held, first, second, self._stride,
                    lambda place: xp.where(place == ahead, faced, flat[origin + place]),
                    lambda place: flat[origin + place],
                )
            )  # fmt: skip
            won, lost = won | task_won, lost | task_lost
        limit = self.real.max_steps
        rewards = xp.where(won, 1 - 0.9 * (xp.cast(lengths, "float64") / limit), 0.0)
        return Outcome(rewards, won | lost, lengths >= limit)

    def observe(self, state: State, rows: AnyArray) -> list[AnyArray]:
        xp, (grid, missions) = self._xp, state
        position, direction, held = grid[rows, POSITION:FIRST].T
        places = xp.take(self._offsets, direction)
        places += (rows * self._width + position)[:, None, None]
        view = xp.cast(xp.take(grid.reshape(-1), places), "uint8")
        if not self.real.see_through_walls:
            view *= self._light.visible(view)
        view[:, view.shape[1] // 2, -1] = xp.cast(held, "uint8")
        parts = {
            "image": xp.take(self._observed, view),
            "direction": xp.cast(direction, "int64"),
            "mission": xp.take(missions, rows),
        }
        return [parts[name] for name in self._parts]

    def _place(self, point: Any) -> int:
        return int((point[1] + self._margin) * self._stride + point[0] + self._margin)

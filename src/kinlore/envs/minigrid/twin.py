"""MiniGrid as operations on arrays of many copies. Layouts come from the real `reset(seed)`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.config.environment import Source
from kinlore.config.settings import EnvSettings
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome, hash_rows
from kinlore.envs.codec import encode_text
from kinlore.envs.imports import user_code
from kinlore.envs.make import make_env
from kinlore.envs.minigrid import squares
from kinlore.envs.minigrid.rules import DROP, FORWARD, PICKUP, TOGGLE, Move, rules_for
from kinlore.envs.minigrid.squares import EMPTY, LOOK
from kinlore.envs.minigrid.view import headings, view_offsets, visible

# A row of state is the padded grid, then these five numbers.
_POSITION, _DIRECTION, _HELD, _FIRST, _SECOND = range(-5, 0)
_TURNS = np.array([-1, 1, 0, 0, 0, 0, 0])
_CACHED_LAYOUTS = 8192


class _Task:
    """The real environment and its layouts. A real reset costs as much as 500 twin steps."""

    def __init__(self, settings: EnvSettings, source: Source) -> None:
        env: Any = make_env(settings, source)
        self.real, rules = env.unwrapped, rules_for(env.unwrapped)
        if rules is None:
            raise WorkError(
                f"The installed minigrid has other rules for {settings.env}.", "env_error"
            )
        self.rules = rules
        self.margin = self.real.agent_view_size - 1
        self.stride = self.real.width + 2 * self.margin
        self.state_width = self.stride * (self.real.height + 2 * self.margin) - _POSITION
        self.layout = functools.lru_cache(_CACHED_LAYOUTS)(self._read_layout)

    def _place(self, point: Any) -> int:
        return int((point[1] + self.margin) * self.stride + point[0] + self.margin)

    def _read_layout(self, seed: int) -> tuple[Array, Array]:
        real = self.real
        with user_code(f"MiniGrid's reset(seed={seed})"):
            real.reset(seed=seed)
        target, margin = self.rules.target(real), self.margin
        state = np.full(self.state_width, squares.GREY_WALL, np.int32)
        inside = state[:_POSITION].reshape(-1, self.stride)[margin:-margin, margin:-margin]
        inside[:] = np.reshape(
            [squares.encode(thing, target) for thing in real.grid.grid], inside.shape
        )
        agent = (self._place(real.agent_pos), real.agent_dir, EMPTY)
        state[_POSITION:] = (*agent, *self.rules.read(real, self._place))
        return state, encode_text(real.mission)


@functools.lru_cache(maxsize=2)
def _task(settings_json: str, source_json: str) -> _Task:
    return _Task(
        EnvSettings.model_validate_json(settings_json), Source.model_validate_json(source_json)
    )


class MiniGridTwin(BatchEnv):
    exact_state = True
    snapshot_format = "MiniGrid twin 1"

    def __init__(self, recipe: EnvRecipe, size: int) -> None:
        super().__init__(recipe, size)
        making = recipe.settings.model_dump_json(include={"env", "env_kwargs"})
        self._task = task = _task(making, recipe.source.model_dump_json())
        self._state = np.zeros((size, task.state_width), np.int32)
        self._flat = self._state.reshape(-1)
        self._headings = headings(task.stride)
        self._offsets = view_offsets(task.real.agent_view_size, task.stride)
        named = {p.path[0]: a for p, a in zip(recipe.facts.parts, self.observations, strict=True)}
        self._images, self._directions, self._missions = (
            named[name] for name in ("image", "direction", "mission")
        )

    def _reset(self, rows: Array) -> None:
        for row in rows.tolist():
            self._state[row], self._missions[row] = self._task.layout(int(self.seeds[row]))
            self.recipe.pulse()
        self._observe(rows)

    def _step(self, rows: Array, actions: Array) -> Outcome:
        rules, action = self._task.rules, actions[:, 0]
        if rules.pickup_toggles:
            action = np.where(action == PICKUP, TOGGLE, action)
        origin = rows * self._task.state_width
        position, direction, held_before, first, second = self._state[rows, _POSITION:].T
        ahead = position + self._headings[direction]
        faced = self._flat[origin + ahead]
        look = faced & LOOK

        walks = (action == FORWARD) & squares.WALKABLE[look]
        position = np.where(walks, ahead, position)
        trades = np.where(
            held_before == EMPTY,
            (action == PICKUP) & squares.PORTABLE[look],
            (action == DROP) & (faced == EMPTY),
        )
        held = np.where(trades, faced, held_before)
        left_ahead = np.where(action == TOGGLE, _toggled(faced, held_before), faced)
        self._flat[origin + ahead] = np.where(trades, held_before, left_ahead)
        self._state[rows, _POSITION] = position
        self._state[rows, _DIRECTION] = (direction + _TURNS[action]) & 3
        self._state[rows, _HELD] = held

        won = walks & squares.IS_GOAL[look]
        lost = walks & squares.IS_LAVA[look]
        if rules.judge:
            square: Callable[[Array], Array] = lambda place: self._flat[origin + place]  # noqa: E731
            task_won, task_lost = rules.judge(
                Move(
                    action, position, ahead, held_before, held, first, second, self._task.stride,
                    lambda place: np.where(place == ahead, faced, square(place)), square,
                )
            )  # fmt: skip
            won, lost = won | task_won, lost | task_lost
        self._observe(rows)
        self.recipe.pulse()
        steps, limit = self.lengths[rows], self._task.real.max_steps
        return Outcome(np.where(won, 1 - 0.9 * (steps / limit), 0.0), won | lost, steps >= limit)

    def _observe(self, rows: Array) -> None:
        position, direction, held = self._state[rows, _POSITION:_FIRST].T
        centre = rows * self._task.state_width + position
        view = self._flat.take(centre[:, None, None] + self._offsets[direction]).astype(np.uint8)
        if not self._task.real.see_through_walls:
            view *= visible(view)
        view[:, view.shape[1] // 2, -1] = held & LOOK
        self._images[rows] = squares.OBSERVED.take(view, axis=0)
        self._directions[rows] = direction

    def state_keys(self, rows: Array) -> Array:
        return hash_rows([self._state[rows]])

    def landmarks(self, rows: Array, *, fine: bool) -> list[Array]:
        """Where the agent is, what it holds and faces, and which doors still bar its way.

        Where things were dropped is left out: a scout would try every arrangement of them.
        """
        state = self._state[rows]
        position, direction, held = state[:, _POSITION:_FIRST].T
        looks = state[:, :_POSITION].astype(np.uint8)
        faced = looks[np.arange(len(rows)), position + self._headings[direction]]
        faced *= squares.PORTABLE[faced] | squares.IS_DOOR[faced]
        doors = np.flatnonzero(squares.IS_DOOR[looks[0]])  # A scout's rows share one layout.
        door_states = squares.STATE[looks[:, doors]]
        locked = door_states == squares.LOCKED
        blocked = squares.PORTABLE[looks[:, doors[:, None] + self._headings]].any(axis=2)
        coarse = [position, held & LOOK, faced, locked, locked & blocked]
        return [*coarse, direction, door_states, blocked] if fine else coarse

    def _snapshot(self, row: int) -> bytes:
        return self._state[row].tobytes() + self._missions[row].tobytes()

    def _restore(self, rows: Array, snapshots: Sequence[bytes]) -> None:
        values = np.frombuffer(b"".join(snapshots), np.int32).reshape(len(rows), -1)
        self._state[rows] = values[:, : self._task.state_width]
        self._missions[rows] = values[:, self._task.state_width :].view(np.float32)
        self._observe(rows)

    def close(self) -> None:
        """Leave the real environment open: it serves the slot's next unit."""


def _toggled(faced: Array, held: Array) -> Array:
    look, held_look = faced & LOOK, held & LOOK
    state = squares.STATE[look]
    has_key = squares.IS_KEY[held_look] & (squares.COLOUR[held_look] == squares.COLOUR[look])
    swings = squares.IS_DOOR[look] & ((state != squares.LOCKED) | has_key)
    swung = faced - state + np.where(state == squares.OPEN, squares.CLOSED, squares.OPEN)
    opened_box = faced >> squares.CONTENTS_SHIFT
    return np.where(swings, swung, np.where(squares.IS_BOX[look], opened_box, faced))

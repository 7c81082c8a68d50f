"""The twin's step and view for one copy at a time, in Numba. Only the compiler imports this.

The tables and each task's ending are those of the array operations in `twin.py`. `step`, `play`
and `follow` return -1 for an impossible state or action.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from kinlore.base.native.jit import kernel
from kinlore.envs.backends.minigrid import rules, squares
from kinlore.envs.backends.minigrid.records import Copies, Plan, Task, Walk
from kinlore.envs.backends.minigrid.rules import JUDGES, PICKUP, TOGGLE, Move
from kinlore.envs.backends.minigrid.squares import CONTENTS_SHIFT, LOCKED, LOOK
from kinlore.envs.backends.minigrid.twin import (
    ACTIONS,
    DIRECTION,
    EFFECTS,
    FIRST,
    HELD,
    POSITION,
    SECOND,
)

Pointer = Any
_ZERO: Any = np.int64(0)  # For a plain 0, Numba would compile a function once more.

for _helper in (rules.distances, rules.square, rules.shows, squares.is_open, *JUDGES):
    register_jitable(_helper)


def _judges_from(index: int) -> Any:
    """Return a function that calls `JUDGES[wanted]`, since Numba cannot index functions."""
    if index == len(JUDGES):
        return kernel(lambda wanted, move: (False, False))
    own, others = JUDGES[index], _judges_from(index + 1)
    return kernel(lambda wanted, move: own(move) if wanted == index else others(wanted, move))


_judge = _judges_from(0)


@kernel
def _is_inside(task: Task, grids: Pointer, origin: int) -> bool:
    """A snapshot may come from another computer, and nothing else checks a pointer's bounds."""
    end, last = origin + task.width, task.width + POSITION - task.corner
    return bool(task.corner <= grids[end + POSITION] < last and 0 <= grids[end + DIRECTION] < 4)


@kernel
def _move(task: Task, grids: Pointer, origin: int, action: int) -> tuple[bool, bool, bool]:
    """Return whether the action could be taken, whether it won, and whether it lost."""
    if not (0 <= action < ACTIONS and _is_inside(task, grids, origin)):
        return False, False, False
    if task.pickup_toggles and action == PICKUP:
        action = TOGGLE
    end = origin + task.width
    direction, held = grids[end + DIRECTION], grids[end + HELD]
    ahead = grids[end + POSITION] + task.headings[direction]
    faced = grids[origin + ahead]
    looks = (faced & LOOK) << 8 | held & LOOK
    effects, at = task.effects, (looks * ACTIONS + action) * EFFECTS
    walks, trades, swings, unpacks = effects[at], effects[at + 1], effects[at + 2], effects[at + 3]
    if walks:
        grids[end + POSITION] = ahead
    elif trades:
        grids[end + HELD], grids[origin + ahead] = faced, held
    elif unpacks:
        grids[origin + ahead] = faced >> CONTENTS_SHIFT
    elif swings:
        grids[origin + ahead] = faced + task.swing[looks]
    grids[end + DIRECTION] = (direction + task.turns[action]) & 3
    move = Move(
        action, grids[end + POSITION], ahead, held, grids[end + HELD], grids[end + FIRST],
        grids[end + SECOND], task.stride, task.width, grids, origin,
    )  # fmt: skip
    won, lost = _judge(task.judge, move)
    return True, won or effects[at + 4] != 0, lost or effects[at + 5] != 0


@kernel
def _reward(task: Task, won: bool, length: int) -> float:
    return 1 - 0.9 * (length / task.limit) if won else 0.0


@kernel
def _observe(task: Task, grids: Pointer, origin: int, images: Pointer, row: int) -> int:
    """Write the view into a row of `images`, and return the direction."""
    end, side = origin + task.width, task.side
    agent, direction = origin + grids[end + POSITION], grids[end + DIRECTION]
    lit = 1 << side // 2 << side
    for along in range(side - 1, -1, -1):
        line, clear = direction * side * side + along, 0
        for across in range(side):
            look = grids[agent + task.offsets[line + across * side]] & LOOK
            clear |= task.transparent[look] << across
        seen = -1 if task.sees_through_walls else task.seen[lit + clear]
        lit = task.passed[lit + clear]
        for across in range(side):
            offset = task.offsets[line + across * side]
            look = grids[agent + offset if offset else end + HELD] & LOOK & -(seen >> across & 1)
            pixel = 3 * ((row * side + across) * side + along)
            for channel in range(3):
                images[pixel + channel] = task.observed[3 * look + channel]
    return int(direction)


@kernel
def step(job: Copies, count: int, acts: int) -> int:
    """Observe the first `count` of the rows, after their actions if it `acts`."""
    task, moves = job.task, job.moves
    for index in range(count):
        row = moves.rows[index]
        if acts:
            taken, won, lost = _move(task, job.grids, row * task.width, moves.actions[index])
            if not taken:
                return -1
            moves.rewards[index] = _reward(task, won, job.lengths[row])
            moves.terminated[index] = won or lost
            moves.truncated[index] = job.lengths[row] >= task.limit
        if not _is_inside(task, job.grids, row * task.width):
            return -1
        job.directions[row] = _observe(task, job.grids, row * task.width, job.images, row)
    return count


@kernel
def follow(walk: Walk, hashes: int, sees: int) -> int:
    """Play each path until it or its episode ends. Note each state's key, or view, if asked."""
    task, grids = walk.task, walk.grids
    for path in range(walk.paths):
        origin, first = path * task.width, walk.bounds[path]
        last = min(walk.bounds[path + 1] - first, walk.longest)
        for length in range(last + 1):
            place = first + path + length
            if hashes:
                key = _ZERO
                for index in range(task.width):
                    key += (grids[origin + index] & 0xFFFFFFFF) * walk.multipliers[index]
                walk.keys[place] = key
            if sees:
                walk.directions[place] = _observe(task, grids, origin, walk.images, place)
            walk.played[path] = length
            if length == last or walk.terminated[path]:
                break
            taken, won, lost = _move(task, grids, origin, walk.actions[first + length])
            if not (taken and _is_inside(task, grids, origin)):
                return -1
            walk.rewards[first + length] = _reward(task, won, length + 1)
            walk.terminated[path] = won or lost
    return walk.paths


@kernel
def _mark(plan: Plan, at: int, doors: int, fine: int) -> None:
    """Write the bytes of `MiniGridBatch.landmarks`, leaving out those that are always 0."""
    task, grid, out = plan.task, plan.grid, plan.landmarks
    position, direction = grid[task.width + POSITION], grid[task.width + DIRECTION]
    for byte in range(plan.landmark_bytes[0]):
        out[at + byte] = position >> 8 * byte if byte < 4 else 0
    faced = grid[position + task.headings[direction]] & LOOK
    out[at + 4] = grid[task.width + HELD] & LOOK
    out[at + 8] = faced if task.portable[faced] or task.is_door[faced] else 0
    rest = at + 9 + 2 * doors
    for index in range(doors):
        door, blocked = plan.doors[index], 0
        for heading in range(4):
            blocked |= task.portable[grid[door + task.headings[heading]] & LOOK]
        state = task.door_state[grid[door] & LOOK]
        out[at + 9 + index] = state == LOCKED
        out[at + 9 + doors + index] = blocked if state == LOCKED else 0
        if fine:
            out[rest + 4 + 8 * index], out[rest + 4 + 8 * doors + index] = state, blocked
    if fine:
        out[rest] = direction


@kernel
def retrace(plan: Plan, burst: int, steps: int) -> int:
    """Leave in `plan.grid` the snapshot after some steps of a burst."""
    grid, snapshots, first = plan.grid, plan.snapshots, burst * plan.snapshot_width
    for place in range(plan.snapshot_width):
        grid[place] = snapshots[first + place]
    for taken in range(steps):
        _move(plan.task, grid, _ZERO, plan.actions[burst * plan.steps + taken])
    return steps


@kernel
def _is_repeat(plan: Plan, index: int) -> bool:
    size, same = plan.landmark_bytes[0], True
    for at in range(index * size, (index + 1) * size):
        same &= plan.landmarks[at] == plan.landmarks[at - size]
    return same


@kernel
def play(plan: Plan, most_steps: int, fine: int) -> int:
    """Return how many arrivals there were."""
    task, doors, count = plan.task, _ZERO, _ZERO
    for place in range(task.corner, task.width + POSITION - task.corner):
        if task.is_door[plan.snapshots[place] & LOOK]:
            plan.doors[doors] = place
            doors += 1
    plan.landmark_bytes[0] = 13 + 11 * doors if fine else 9 + 2 * doors
    for burst in range(plan.bursts):
        retrace(plan, burst, _ZERO)
        for taken in range(min(plan.steps, most_steps)):
            action, length = plan.actions[burst * plan.steps + taken], plan.start_lengths[burst]
            possible, won, lost = _move(task, plan.grid, _ZERO, action)
            if not (possible and _is_inside(task, plan.grid, _ZERO)):
                return -1
            most_steps, length = most_steps - 1, length + taken + 1
            ended = won or lost or length >= plan.longest
            _mark(plan, count * plan.landmark_bytes[0], doors, fine)
            if taken and not ended and _is_repeat(plan, count):
                plan.visits[count - 1] += 1
                continue
            plan.origins[count], plan.lengths[count], plan.visits[count] = burst, length, 1
            plan.totals[count] = plan.start_totals[burst] + _reward(task, won, length)
            plan.ended[count] = ended
            count += 1
            if ended:
                break
    return count

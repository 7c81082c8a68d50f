"""The CartPole twin's step, in Numba. Only the compiler's process imports it."""

import math

from kinlore.base.native.jit import at, kernel
from kinlore.envs.backends.cartpole import Carts, advance

_advance = kernel(advance)


@kernel
def step(carts: Carts, count: int, _: int) -> int:
    moves = carts.moves
    for index in range(count):
        row, push = moves.rows[index], carts.force if moves.actions[index] else -carts.force
        state, seen = at(carts.state, 4 * row), at(carts.observations, 4 * row)
        cos, sin = math.cos(state[2]), math.sin(state[2])
        state[0], state[1], state[2], state[3], moves.terminated[index] = _advance(
            carts.physics, state[0], state[1], state[2], state[3], push, cos, sin
        )
        moves.truncated[index] = carts.lengths[row] >= carts.time_limit
        moves.rewards[index] = 1
        for n in range(4):
            seen[n] = state[n]
    return 0

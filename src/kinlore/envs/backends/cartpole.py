"""The twin of Gymnasium's CartPole: a frictionless cart and pole, by Euler's method."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from kinlore.base.errors import WorkError
from kinlore.base.native.records import Doubles, Floats, Longs, Packed
from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts
from kinlore.envs.backends.base import Backend
from kinlore.envs.backends.compiled_twin import CompiledTwinBatch, blank_moves
from kinlore.envs.backends.moves import Moves
from kinlore.envs.backends.namespace import NUMPY, AnyArray, Namespace
from kinlore.envs.backends.twin import State, Twin, TwinBatch, twin_for
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome

SOURCE, NAMES = f"{__name__}_kernel", ("step",)
_CHECKED_EPISODES, _CHECKED_ANGLES = 5, 1000


class Physics(NamedTuple):
    """Under Gymnasium's names."""

    gravity: float
    masspole: float
    total_mass: float
    length: float
    polemass_length: float
    tau: float
    x_threshold: float
    theta_threshold_radians: float


def advance(
    real: Physics, place: Any, speed: Any, angle: Any, spin: Any, push: Any, cos: Any, sin: Any
) -> tuple[Any, Any, Any, Any, Any]:
    """Take floats, or arrays of them. Return the next state, and whether the pole fell."""
    mass, tau = real.total_mass, real.tau
    # An unstable pole magnifies the last bit, so the order of operations is Gymnasium's.
    thrust = (push + real.polemass_length * (spin * spin) * sin) / mass
    inertia = real.length * (4 / 3 - real.masspole * (cos * cos) / mass)
    spin_rate = (real.gravity * sin - cos * thrust) / inertia
    speed_rate = thrust - real.polemass_length * spin_rate * cos / mass
    place, angle = place + tau * speed, angle + tau * spin
    fell = (abs(place) > real.x_threshold) | (abs(angle) > real.theta_threshold_radians)
    return place, speed + tau * speed_rate, angle, spin + tau * spin_rate, fell


class CartPoleTwin(Twin):
    snapshot_format = "CartPole twin 1"

    def __init__(self, env: Any, xp: Namespace = NUMPY) -> None:
        super().__init__(env, xp)
        self._pushes = xp.upload(np.array([-1.0, 1.0]) * self.real.force_mag)
        self.physics = Physics(*(getattr(self.real, name) for name in Physics._fields))
        self.time_limit: int = env.spec.max_episode_steps

    def read_state(self) -> list[Array]:
        return [np.array(self.real.state, np.float64)]

    def step(self, state: State, rows: AnyArray, actions: AnyArray, lengths: AnyArray) -> Outcome:
        xp = self._xp
        place, speed, angle, spin = xp.take(state[0], rows).T
        push, cos, sin = xp.take(self._pushes, actions), xp.cos(angle), xp.sin(angle)
        *after, fell = advance(self.physics, place, speed, angle, spin, push, cos, sin)
        state[0][rows] = xp.stack(after).T
        return Outcome(xp.cast(lengths > 0, "float64"), fell, lengths >= self.time_limit)

    def observe(self, state: State, rows: AnyArray) -> list[AnyArray]:
        return [self._xp.cast(self._xp.take(state[0], rows), "float32")]


class Carts(NamedTuple):
    physics: Physics
    force: float
    time_limit: int
    state: Doubles
    lengths: Longs
    observations: Floats
    moves: Moves

    @classmethod
    def of(cls, twin: CartPoleTwin, state: Array, lengths: Array, observations: Array) -> "Carts":
        force, moves = twin.real.force_mag, blank_moves(len(state))
        return cls(twin.physics, force, twin.time_limit, state, lengths, observations, moves)


class CompiledCartPole(CompiledTwinBatch):
    """With few copies, the twin's array operations cost ten times what one compiled call does."""

    def __init__(self, recipe: EnvRecipe, size: int, twin: CartPoleTwin, kernel: Any) -> None:
        super().__init__(recipe, size, twin)
        carts = Carts.of(twin, self.state[0], self.lengths, self.observations[0])
        self._use(kernel, carts, carts.moves)


@functools.lru_cache(maxsize=2)
def _kernel_for(twin: CartPoleTwin) -> Callable[[int, int, int], int] | None:
    """Return it only if it matches the twin to the bit: NumPy may have a cosine of its own."""
    try:
        from kinlore.base.native.loader import load

        folder = Path(__file__).parent
        sources = [*folder.glob("cartpole*.py"), folder / "moves.py"]
        kernel = load(SOURCE, NAMES, sources)["step"]
    except (ImportError, OSError, WorkError):
        return None
    state = np.random.default_rng(0).uniform(-0.25, 0.25, (_CHECKED_ANGLES, 4))
    carts = Carts.of(twin, state.copy(), np.ones(len(state), np.int64), state.astype(np.float32))
    packed = Packed(carts)
    kernel(packed.address, len(state), 0)
    twin.step([state], carts.moves.rows, carts.moves.actions, carts.lengths)
    return kernel if np.array_equal(state, carts.state) else None


class CartPoleBackend(Backend):
    proves = False  # Its state is floats.

    def refine(self, env: Any, facts: EnvFacts) -> EnvFacts | None:
        return facts.model_copy(update={"twin": True}) if has_twin(env) else None

    def serves(self, facts: EnvFacts) -> bool:
        return facts.twin

    def open(self, recipe: EnvRecipe, size: int) -> BatchEnv:
        twin: Any = twin_for(CartPoleTwin, recipe)
        if kernel := _kernel_for(twin):
            return CompiledCartPole(recipe, size, twin, kernel)
        return TwinBatch(recipe, size, twin)


def has_twin(env: Any) -> bool:
    """Whether this is the stock CartPole, and the twin matches it to the bit on this machine."""
    inner = env
    while type(inner) in (TimeLimit, OrderEnforcing):
        inner = inner.env
    if type(inner) is not CartPoleEnv or type(env) is not TimeLimit or env.spec is None:
        return False
    twin, row = CartPoleTwin(env), np.zeros(1, int)
    real = twin.real
    rng = np.random.default_rng(0)
    for seed in range(_CHECKED_EPISODES):
        env.reset(seed=seed)
        state, length, ended = [twin.read_state()[0][None]], 0, False
        while not ended:
            action, length = rng.integers(2, size=1), length + 1
            outcome = twin.step(state, row, action, np.array([length]))
            _, *expected, _ = env.step(int(action[0]))
            if [*state[0][0], *(value[0] for value in outcome)] != [*real.state, *expected]:
                return False
            ended = outcome.ended[0]
    return True

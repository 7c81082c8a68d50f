"""The twin of Gymnasium's CartPole: a frictionless cart and pole, by Euler's method."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts
from kinlore.envs.backends.base import Backend
from kinlore.envs.backends.namespace import NUMPY, AnyArray, Namespace
from kinlore.envs.backends.twin import State, Twin, TwinBatch, twin_for
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome

_CHECKED_EPISODES = 5
_FEW_ROWS = 20  # Python's floats are quicker for so few than NumPy's calls are.


class CartPoleTwin(Twin):
    snapshot_format = "CartPole twin 1"

    def __init__(self, env: Any, xp: Namespace = NUMPY) -> None:
        super().__init__(env, xp)
        self._pushes = xp.upload(np.array([-1.0, 1.0]) * self.real.force_mag)
        self._time_limit: int = env.spec.max_episode_steps

    def read_state(self) -> list[Array]:
        return [np.array(self.real.state, np.float64)]

    def step(self, state: State, rows: AnyArray, actions: AnyArray, lengths: AnyArray) -> Outcome:
        xp = self._xp
        before = xp.take(state[0], rows)
        angle = before[:, 2]
        known = xp.take(self._pushes, actions), xp.cos(angle), xp.sin(angle)
        if xp is NUMPY and len(rows) <= _FEW_ROWS:
            columns = [*before.T.tolist(), *(each.tolist() for each in known)]
            *after, flags = zip(*map(self._advance, *columns), strict=True)
            fell = np.array(flags)
        else:
            *after, fell = self._advance(*[*before.T, *known])
        state[0][rows] = xp.stack(after).T
        return Outcome(xp.cast(lengths > 0, "float64"), fell, lengths >= self._time_limit)

    def _advance(
        self, place: Any, speed: Any, angle: Any, spin: Any, push: Any, cos: Any, sin: Any
    ) -> tuple[Any, ...]:
        """Take floats, or arrays of them. Return the next state, and whether the pole fell."""
        real = self.real
        mass, tau = real.total_mass, real.tau
        # An unstable pole magnifies the last bit, so the order of operations is Gymnasium's.
        thrust = (push + real.polemass_length * (spin * spin) * sin) / mass
        inertia = real.length * (4 / 3 - real.masspole * (cos * cos) / mass)
        spin_rate = (real.gravity * sin - cos * thrust) / inertia
        speed_rate = thrust - real.polemass_length * spin_rate * cos / mass
        place, angle = place + tau * speed, angle + tau * spin
        fell = (abs(place) > real.x_threshold) | (abs(angle) > real.theta_threshold_radians)
        return place, speed + tau * speed_rate, angle, spin + tau * spin_rate, fell

    def observe(self, state: State, rows: AnyArray) -> list[AnyArray]:
        return [self._xp.cast(self._xp.take(state[0], rows), "float32")]


class CartPoleBackend(Backend):
    proves = False  # Its state is floats.

    def refine(self, env: Any, facts: EnvFacts) -> EnvFacts | None:
        return facts.model_copy(update={"twin": True}) if has_twin(env) else None

    def serves(self, facts: EnvFacts) -> bool:
        return facts.twin

    def open(self, recipe: EnvRecipe, size: int) -> BatchEnv:
        return TwinBatch(recipe, size, twin_for(CartPoleTwin, recipe))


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

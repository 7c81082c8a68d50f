"""A fused network in a compiled twin. Python is left only the ends of episodes."""

import numpy as np

from kinlore.base.native.records import Packed
from kinlore.base.tensors import Array
from kinlore.envs.backends.compiled_twin import CompiledTwinBatch
from kinlore.learn.collect.stepper import HostStepper, OnEnd, RandomDraws, Transitions
from kinlore.learn.kernels.network import Acting, FusedNetwork, as_steps
from kinlore.learn.kernels.records import POLICY, Inference, Match, Rollout, Stored
from kinlore.learn.policy import action_noise, diverged

_MOST_MATCH_STEPS = 64  # Of one call, whose noise is drawn before it.


class _Driver:
    """Calls a kernel whose job holds the twin's controls, which move when its history grows."""

    def __init__(
        self, env: CompiledTwinBatch, network: FusedNetwork, kernel: str, job: Rollout | Match
    ) -> None:
        self._env, self._kernel, self._job = env, network.kernels[kernel], job
        self._packed: tuple[Packed, Packed] | None = None

    def drive(self, rows: Array, most_steps: int, *arguments: int) -> int:
        def call(controls: Packed) -> int:
            if self._packed is None or self._packed[0] is not controls:
                self._packed = controls, Packed(self._job._replace(twin=controls))  # type: ignore[arg-type]
            return self._kernel(self._packed[1].address, *arguments)

        if not (taken := self._env.hand_over(rows, most_steps, call)):
            raise diverged()
        return taken


class CompiledStepper(HostStepper):
    """It fills one `Acting` again and again, with the results that `step` would give."""

    def __init__(
        self, env: CompiledTwinBatch, network: FusedNetwork, acting: Acting, on_end: OnEnd
    ) -> None:
        super().__init__(env, network.agents, on_end)
        self._steps_per_call, shape = (
            network.steps_per_call(acting.copies),
            (acting.steps, env.size),
        )
        self._rewards = np.empty(shape)
        self._terminated, self._truncated, self._lost = np.zeros((3, *shape), bool)
        parts = [
            Stored(seen.view(np.uint8), kept.view(np.uint8), seen.nbytes // network.agents)
            for seen, kept in zip(env.observations, acting.observations, strict=True)
        ]
        flags = self._terminated.view(np.uint8), self._truncated.view(np.uint8)
        job = Rollout(acting.job, (), acting.copies, parts, len(parts), self._rewards, *flags)
        self._driver = _Driver(env, network, "roll_out", job)

    def roll_out(self, draws: RandomDraws) -> Transitions:
        self._draws, self._step, self._last = draws, 0, []
        while left := min(len(draws.seeds) - self._step, self._steps_per_call):
            self._step += self._driver.drive(self._env.rows, left, self._step, self._step + left)
            self._note_breaks(self._terminated[self._step - 1] | self._truncated[self._step - 1])
        return self.finish()


class CompiledMatch:
    """It takes the same noise from `rng` as the network's `act` would."""

    def __init__(
        self, env: CompiledTwinBatch, network: FusedNetwork, rng: np.random.Generator | None
    ) -> None:
        self._env, self._rng, lanes = env, rng, env.size // network.agents
        self._most_steps = min(network.steps_per_call(lanes), _MOST_MATCH_STEPS)
        width = network.layout.policy_width
        self._drawn = np.zeros((0, width), np.float32)
        steps = as_steps(env.observations, None, np.zeros(env.size, np.int64))
        noise = np.zeros((env.size, width), np.float32)
        self._job = Match(
            Inference(network.nets, network.agents, lanes, steps, POLICY, noise),
            twin=(),
            bounds=np.zeros(network.agents + 1, np.int64),
            lanes=np.zeros(env.size, np.int64),
            noise=np.zeros((self._most_steps * lanes, width), np.float32),
        )
        self._driver = _Driver(env, network, "play", self._job)

    def go_on(self, lanes: Array, is_playing: Array) -> Array:
        """Both are [agents, lanes]. Flag the playing lanes whose episodes have now ended."""
        job, rows, count = self._job, lanes[is_playing], lanes.shape[1]
        job.bounds[1:], job.lanes[: len(rows)] = is_playing.sum(1).cumsum(), is_playing.nonzero()[1]
        if self._rng:
            needed = self._most_steps * count
            if len(self._drawn) < needed:
                more = action_noise(self._env.actions, self._rng, 2 * needed)
                self._drawn = np.concatenate([self._drawn, more])
            job.noise[:needed] = self._drawn[:needed]
        taken = self._driver.drive(rows, self._most_steps, self._most_steps, count)
        self._drawn, moves = self._drawn[taken * count :], self._env.moves
        return (moves.terminated | moves.truncated)[: len(rows)] > 0

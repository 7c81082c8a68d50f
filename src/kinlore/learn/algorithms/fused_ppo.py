"""PPO on the fused kernels. It draws the same random numbers as `ppo`, which is its reference."""

from collections.abc import Sequence

import numpy as np

from kinlore.base.tensors import Array, prefixed, section
from kinlore.envs.backends.compiled_twin import CompiledTwinBatch
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.learn.algorithms.demonstrations import Demonstrations
from kinlore.learn.algorithms.trainer import AgentConfig, States, Streams, Trainer
from kinlore.learn.backend import Fused
from kinlore.learn.collect.compiled_play import CompiledStepper
from kinlore.learn.collect.stepper import HostStepper, RandomDraws, Transitions
from kinlore.learn.kernels.layout import first_weights
from kinlore.learn.kernels.network import Acting, FusedNetwork, as_steps
from kinlore.learn.kernels.optimiser import FusedAdam, discounted_sums
from kinlore.learn.kernels.records import BOTH, POLICY, Steps
from kinlore.learn.policy import rollout_noise


class FusedPPO(Trainer):
    def __init__(self, env: BatchEnv, configs: Sequence[AgentConfig], backend: Fused) -> None:
        super().__init__(env, configs, backend)
        agents, hyper = len(configs), [config.hyperparameters for config in configs]
        self.network = network = FusedNetwork(env.recipe, agents)
        network.weights[:, network.layout.flat] = first_weights(env.recipe.settings, network.layout)
        self.optimiser = FusedAdam(network, hyper)
        self._gamma = np.array([own.gamma for own in hyper], np.float32).reshape(-1, 1, 1)
        self._lambda = np.array([own.gae_lambda for own in hyper], np.float32).reshape(-1, 1, 1)
        self._running_returns = np.zeros((agents, self._settings.num_envs))
        self._demonstrations: Demonstrations | None = None
        self._stepper: HostStepper | None = None
        self._acting: Acting | None = None

    @staticmethod
    def policy(recipe: EnvRecipe, networks: States) -> FusedNetwork:
        network = FusedNetwork(recipe, len(networks))
        network.load_arrays(networks)
        return network

    def trained_names(self) -> list[str]:
        return [f"network/{name}" for name in self.network.layout.places]

    def _imitate(self, demonstrations: Demonstrations) -> None:
        self._demonstrations = demonstrations

    def _arrays(self) -> States:
        optimisers = self.optimiser.arrays()
        return [
            {
                **prefixed("network", network),
                **prefixed("optimiser", optimisers[agent]),
                "history/memory": np.zeros((self._settings.num_envs, 0), np.float32),
                "history/running_returns": self._running_returns[agent],
            }
            for agent, network in enumerate(self.network.arrays())
        ]

    def _load_arrays(self, states: States) -> None:
        self.network.load_arrays([section("network", arrays) for arrays in states])
        self.optimiser.load_arrays([section("optimiser", arrays) for arrays in states])
        self._running_returns = np.stack([s["history/running_returns"] for s in states])

    def _learn(self, steps: int, rngs: Streams) -> dict[str, list[float]]:
        watch, network = self.env.recipe.watch, self.network
        is_first = self._stepper is None and network.lacks_statistics()
        network.rescale()  # A3C may have brought in its leader's statistics.
        with watch.phase("acting"):
            rollout, transitions = self._collect(steps // self._settings.num_envs, rngs)
        with watch.phase("learning"):
            if is_first:  # It acted on blank inputs, at random, as a new policy does on any.
                network.update_statistics(rollout.observations)
            own = self._samples(rollout, transitions)
            self.optimiser.hyperparameters = self.scheduled()
            metrics = self.optimiser.learn(own, self._examples(), rngs)
            # Only now, so that the update saw its observations as the policy had when it acted.
            network.update_statistics(rollout.observations)
        return {f"{self._settings.algorithm}/{name}": values for name, values in metrics.items()}

    def _collect(self, steps: int, rngs: Streams) -> tuple[Acting, Transitions]:
        copies = self._settings.num_envs
        if self._stepper is None:
            self._start_episodes()
        if self._stepper is None or self._acting is None or self._acting.steps != steps:
            # Values that need layers of their own are left for one large batch.
            wanted = BOTH if self._settings.network.shared else POLICY
            self._acting = Acting(self.network, steps, copies, wanted)
            self._stepper = self._stepper_for(self._acting)
        stepper, acting = self._stepper, self._acting
        correlation = self._settings.noise_correlation
        for noise, rng in zip(acting.noise, rngs, strict=True):
            noise[:] = rollout_noise(self.env.actions, rng, steps, copies, correlation)
        draws = RandomDraws.of(rngs, self.seeds, steps, copies)
        if isinstance(stepper, CompiledStepper):
            return acting, stepper.roll_out(draws)
        stepper.begin(draws)
        for step in range(steps):
            stepper.step(acting.act(step, stepper.observations, stepper.masks))
        return acting, stepper.finish()

    def _stepper_for(self, acting: Acting) -> HostStepper:
        if isinstance(self.env, CompiledTwinBatch) and self.network.steps_per_call(acting.copies):
            return CompiledStepper(self.env, self.network, acting, self._note_episodes)
        return HostStepper(self.env, self.network.agents, self._note_episodes, self.backward)

    def _samples(self, rollout: Acting, transitions: Transitions) -> list[Steps]:
        network, settings, agents = self.network, self._settings, self.network.agents
        rewards = np.sign(transitions.rewards) if settings.clip_rewards else transitions.rewards
        goes_on, values = ~transitions.ended, rollout.values
        if settings.scale_rewards:
            self._update_reward_scale(rewards, goes_on)
        if not settings.network.shared:
            rollout.value_all()
        last = network.values([p[transitions.last_rows] for p in transitions.last_observations])
        following = np.concatenate([values[:, 1:], values[:, :1]], axis=1)
        following.reshape(agents, -1)[np.arange(agents)[:, None], transitions.last_places] = last
        with np.errstate(all="ignore"):  # The kernel reports what is not finite.
            errors = rewards / self._reward_scales()[:, None, None] - values
            errors += self._gamma * following * ~transitions.terminated
            decays = self._gamma * self._lambda * goes_on
            advantages = discounted_sums(errors, decays, backward=True)
            np.add(advantages, values, out=rollout.returns)
            if not settings.traits.single_step:
                flat = advantages.reshape(agents, -1)
                flat -= flat.sum(1, keepdims=True) / flat.shape[1]
                flat /= np.sqrt(np.square(flat).sum(1, keepdims=True) / flat.shape[1]) + 1e-8
            rollout.advantages[:] = advantages
        return rollout.samples

    def _examples(self) -> list[Steps | None]:
        """Return the steps to imitate, with returns scaled as each agent now scales its rewards."""
        if (corpus := self._demonstrations) is None:
            return [None] * self.network.agents
        returns = corpus.returns / self._reward_scales()[corpus.owners]
        if not corpus.all_terminated:
            values = self.network.values(corpus.last_observations)
            returns += corpus.last_discounts * values[corpus.owners, corpus.episodes]
        return [
            as_steps(
                corpus.observations, corpus.masks, corpus.actions, slice(rows[0], rows[-1] + 1)
            )._replace(returns=returns[end - len(rows) : end])
            if len(rows)
            else None
            for rows, end in zip(corpus.rows, corpus.counts.cumsum(), strict=True)
        ]

    def _reward_scales(self) -> Array:
        moments = self.network.return_moments
        # The mean counts too: rewards that never vary would otherwise be scaled without limit.
        scales = np.maximum(np.sqrt(moments.variance), 0.1 * abs(moments.mean))[:, 0]
        return np.where(scales > 0, scales, 1)

    def _update_reward_scale(self, rewards: Array, goes_on: Array) -> None:
        rewards, decays = rewards.copy(), np.empty_like(rewards)
        rewards[:, 0] += self._gamma[:, 0] * self._running_returns
        decays[:, 1:] = self._gamma * goes_on[:, :-1]
        returns = discounted_sums(rewards, decays, backward=False)
        self._running_returns = returns[:, -1] * goes_on[:, -1]
        self.network.return_moments.update(returns.reshape(len(returns), -1, 1))

"""PPO (arXiv 1707.06347) in PyTorch, with imitation of the corpus added to each minibatch.

A3C takes one step on a whole rollout. There every ratio is 1, so this is the policy gradient.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from kinlore.base.seeds import derive_seed
from kinlore.base.tensors import Array, prefixed, section
from kinlore.config.settings import Hyperparameters
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import BatchEnv, EnvRecipe
from kinlore.learn.algorithms import equations
from kinlore.learn.algorithms.adam import AdamState, FlatAdam
from kinlore.learn.algorithms.advantages import Targets
from kinlore.learn.algorithms.demonstrations import Demonstrations
from kinlore.learn.algorithms.imitation import Examples
from kinlore.learn.algorithms.minibatches import Batch, Samples
from kinlore.learn.algorithms.trainer import AgentConfig, States, Streams, Trainer
from kinlore.learn.collect.device_collector import DeviceCollector
from kinlore.learn.collect.host_collector import HostCollector
from kinlore.learn.collect.rollout_buffer import RolloutBuffer
from kinlore.learn.collect.stepper import HostStepper
from kinlore.learn.constants import MASKED_COEF
from kinlore.learn.device import Compute
from kinlore.learn.networks.actor_critic import Network, build_network
from kinlore.learn.policy import epochs_and_minibatches
from kinlore.learn.transfer import download, upload

_METRICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "imitated")

_Imitated = tuple[Batch, Tensor]  # Steps from the corpus, and their weights.


class PPO(Trainer):
    def __init__(self, env: BatchEnv, configs: Sequence[AgentConfig], compute: Compute) -> None:
        super().__init__(env, configs, compute)
        self._compute = compute
        seed = derive_seed(env.recipe.settings.seed, "first weights")
        self.network = network = build_network(env.recipe, seed, len(configs))
        network.to(compute.device).precision = compute.precision
        table = np.array([list(config.hyperparameters.model_dump().values()) for config in configs])
        columns = upload(table.T[..., None].clip(max=1e30).astype("f4", order="C"), compute.device)
        self._hyper = hyper = dict(zip(Hyperparameters.model_fields, columns, strict=True))
        self.targets = Targets(network, env.recipe, hyper)
        self.optimiser = FlatAdam(
            network, hyper["lr"], hyper["max_grad_norm"], hyper["weight_decay"]
        )
        self._rewards_entropy = bool(hyper["entropy_coef"].any())
        self._examples: Examples | None = None
        self._memory = network.blank_memories(self._settings.num_envs)
        self._collector: HostCollector | DeviceCollector | None = None
        self._step = compute.captured(
            "The update", self._take_step, self.optimiser.changed_by_a_step
        )
        if network.memory:
            compute.note_eager("The update", "with memory, each minibatch has a shape of its own")
            self._step = self._take_step

    @staticmethod
    def policy(recipe: EnvRecipe, networks: States) -> Network:
        network = build_network(recipe, seed=0, agents=len(networks))
        network.load_arrays(networks)
        return network

    def _imitate(self, demonstrations: Demonstrations) -> None:
        self._examples = Examples(demonstrations, self.network, self.env.recipe.pulse)

    def trained_names(self) -> list[str]:
        parameters = self.network.named_parameters(remove_duplicate=False)
        return [f"network/{name}" for name, parameter in parameters if parameter.requires_grad]

    @torch.no_grad()
    def collect(self, steps: int, rngs: Streams) -> RolloutBuffer:
        if self._collector is None:
            env, agents = self.env, len(self._configs)
            is_new = upload(self._start_episodes(), self._compute.device).view(agents, -1, 1)
            self._memory = torch.where(is_new, 0.0, self._memory)
            common = self.network, self._memory, self.seeds, self._compute
            if self._compute.hosts_twin and isinstance(env, TwinBatch):
                self._collector = DeviceCollector(env, self.stats, *common)
            else:
                stepper = HostStepper(env, agents, self._note_episodes, self.backward)
                self._collector = HostCollector(stepper, *common)
        return self._collector.collect(steps // self._settings.num_envs, rngs)

    def _arrays(self) -> States:
        if isinstance(self._collector, DeviceCollector):
            self._collector.update_env()
        optimisers, memories = self.optimiser.arrays(), download(self._memory).copy()
        return [
            {
                **prefixed("network", network),
                **prefixed("optimiser", optimisers[agent]),
                "history/memory": memories[agent],
                "history/running_returns": self.targets.running_returns[agent],
            }
            for agent, network in enumerate(self.network.arrays())
        ]

    def _load_arrays(self, states: States) -> None:
        self.network.load_arrays([section("network", arrays) for arrays in states])
        self.optimiser.load_arrays([section("optimiser", arrays) for arrays in states])
        self._memory = upload(np.stack([s["history/memory"] for s in states]), self._compute.device)
        self.targets.running_returns = np.stack([s["history/running_returns"] for s in states])

    def _learn(self, steps: int, rngs: Streams) -> dict[str, Array]:
        watch, encoder = self.env.recipe.watch, self.network.encoder
        is_first = self._collector is None and encoder.lacks_statistics()
        with watch.phase("acting"):
            rollout = self.collect(steps, rngs)
        with watch.phase("learning"):
            seen = [part.flatten(1, 2) for part in rollout.observations]
            if is_first:  # It acted on blank inputs, at random, as a new policy does on any.
                encoder.update_statistics(seen)
            metrics = self._update(rollout, rngs)
            # Only now, so that the update saw its observations as the policy had when it acted.
            encoder.update_statistics(seen)
        return metrics

    def _update(self, rollout: RolloutBuffer, rngs: Streams) -> dict[str, Array]:
        network, settings, targets = self.network, self._settings, self.targets
        novelty, demos = network.novelty, self._examples
        features, bonuses = targets.bonuses(novelty, rollout) if novelty else (None, None)
        self._follow_schedules()
        samples = targets.samples(rollout, bonuses)
        examples = demos.samples(targets.reward_scales(), targets.values) if demos else None
        if settings.network.encoder:  # Its dropout, if it has any, must repeat too.
            torch.manual_seed(int(rngs[0].integers(2**62)))
            network.train()
        # A group steps as one, so an agent that has reached `target_kl` is put back afterwards.
        stopped: dict[int, tuple[AdamState, Tensor]] = {}
        for epoch in self._epochs(samples, rngs):
            sums = []  # Metrics are of the last epoch.
            for rows, batch in epoch:
                imitated = self._to_imitate(examples, rows, rngs) if examples else None
                novel = None if features is None else self._some(features, rows, rngs)
                sums.append(self._step(batch, imitated, novel, self.optimiser.count_step()))
                self.env.recipe.pulse()
            totals = torch.stack(sums).sum(0)
            if settings.target_kl:
                divergences = download(totals[_METRICS.index("approx_kl")]) / samples.counts
                for agent in {*np.flatnonzero(divergences > settings.target_kl).tolist()} - {
                    *stopped
                }:
                    stopped[agent] = self.optimiser.state_of(agent), totals[:, agent]
                if len(stopped) == network.agents:
                    break
        for agent, (state, own_totals) in stopped.items():
            self.optimiser.restore(agent, state)
            totals[:, agent] = own_totals
        if settings.network.encoder:
            network.eval()
        self.optimiser.check()
        means = download(totals) / samples.counts
        named = {f"{settings.algorithm}/{n}": m for n, m in zip(_METRICS, means, strict=True)}
        return named | ({"novelty": download(novelty.usual_error)} if novelty else {})

    def _follow_schedules(self) -> None:
        if "linear" in (self._settings.lr_schedule, self._settings.clip_schedule):
            rows = [[[own.lr], [own.clip_range]] for own in self.scheduled()]
            self.optimiser.lr, clip_ranges = np.array(rows, np.float32).swapaxes(0, 1).copy()
            self._hyper["clip_range"].copy_(upload(clip_ranges, self._compute.device))

    def _epochs(self, samples: Samples, rngs: Streams) -> Iterator[Iterable[tuple[Array, Batch]]]:
        epochs, count = epochs_and_minibatches(self._settings, samples.counts[0])
        if count == 1:  # A single minibatch is the same in any order.
            (rows,) = samples.minibatches(rngs, 1)
            yield from [[(rows, samples.take(rows))]] * epochs
            return
        for _ in range(epochs):
            yield ((rows, samples.take(rows)) for rows in samples.minibatches(rngs, count))

    def _take_step(
        self, batch: Batch, imitated: _Imitated | None, novel: Tensor | None, factors: Tensor | None
    ) -> Tensor:
        """It may be a graph, so it draws nothing and changes only the optimiser's tensors."""
        losses, sums = self._losses(batch, imitated)
        if self.network.novelty and novel is not None:
            losses = losses + self.network.novelty(novel).mean(1)
        self.optimiser.step(losses, factors)
        return sums

    def _losses(self, batch: Batch, imitated: _Imitated | None) -> tuple[Tensor, Tensor]:
        """Return each agent's loss, and the [metrics, agents] sums over its steps."""
        network, hyper, own = self.network, self._hyper, batch.actions.shape[1]
        old_log_probs, advantages, ceilings, *_ = batch.targets.unbind(2)
        if imitated:
            batch = batch.followed_by(imitated[0])
        outputs, values, _ = network.forward(batch.observations, batch.recurrent)
        log_probs, entropy, masked_loss = network.head.score(outputs, batch.masks, batch.actions)
        copied, imitation = torch.zeros_like(advantages[:, :1]), None
        if imitated:
            # Copy only steps that did better than the agent expects, so that it can outgrow them.
            expert, counted = imitated
            copied = counted * (expert.targets[..., 0] > values.detach()[:, 0, own:])
            imitation = -hyper["imitation_coef"] * copied * log_probs[:, own:]
            if masked_loss is not None:
                imitation = imitation + MASKED_COEF * counted * masked_loss[:, own:]
            log_probs, values = log_probs[:, :own], values[..., :own]
        log_ratios = log_probs - old_log_probs
        gains = equations.clipped_gains(log_ratios, advantages, ceilings)
        misses = values - batch.targets[..., 3:].mT
        errors = (misses * misses).sum(1)
        losses = hyper["value_coef"] * errors - gains
        entropies = entropy()[:, :own]
        if self._rewards_entropy:
            losses = losses - hyper["entropy_coef"] * entropies
        if masked_loss is not None:
            losses = losses + MASKED_COEF * masked_loss[:, :own]
        losses = losses.mean(1) if imitation is None else losses.mean(1) + imitation.sum(1)
        with torch.no_grad():
            share = copied.sum(1, keepdim=True).expand_as(gains)
            measures = [-gains, errors, entropies, 0.5 * log_ratios.square(), share]
            return losses, torch.stack(measures).sum(2)

    def _to_imitate(self, examples: Samples, rows: Array, rngs: Streams) -> _Imitated:
        chosen, weights = examples.sample(rngs, (rows.shape[1] + 1) // 2)
        return examples.take(chosen), upload(weights, self.network.device)

    def _some(self, features: Tensor, rows: Array, rngs: Streams) -> Tensor:
        """Return the share of a minibatch that the novelty predictor learns from."""
        count = max(1, round(self._settings.novelty.proportion * rows.shape[1]))
        chosen = np.stack([rng.choice(own, count) for rng, own in zip(rngs, rows, strict=True)])
        places = upload(chosen, features.device).unsqueeze(2)
        return features.gather(1, places.expand(-1, -1, features.shape[2]))

"""Rollouts of a twin on a device. No step copies anything from the device, or to it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kinlore.base.tensors import Array
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import Outcome
from kinlore.learn.collect.bulk_episodes import note_rollout
from kinlore.learn.collect.episode_stats import EpisodeStats
from kinlore.learn.collect.rollout_buffer import Decision, RolloutBuffer, decide, draw_noise
from kinlore.learn.collect.stepper import RandomDraws, Transitions
from kinlore.learn.device import Compute
from kinlore.learn.networks.actor_critic import Network
from kinlore.learn.transfer import download, namespace, pick, upload


class _Step(NamedTuple):
    """Tensors are [agents, ...]. A rollout's have an axis of steps after that."""

    observations: list[Tensor]
    memories: Tensor
    decision: Decision
    outcome: list[Tensor]
    reached: list[Tensor]  # The next observations, before any reset.


class DeviceCollector:
    """As `HostCollector`. It takes over from `env`, whose records it updates after each rollout."""

    def __init__(
        self, env: TwinBatch, stats: Sequence[EpisodeStats], network: Network, memory: Tensor,
        seeds: range, compute: Compute,
    ) -> None:  # fmt: skip
        self._env, self._stats, self._network, self._memory = env, stats, network, memory
        self._compute, self._device = compute, (device := compute.device)
        self._twin, self._rows = env.twin.on(namespace(device)), upload(env.rows, device)
        self._state = [upload(array.copy(), device) for array in env.state]
        self._lengths = upload(env.lengths.copy(), device)
        self._seen = self._twin.observe(self._state, self._rows)
        # The state and first observation for each of the seeds, filled in as they are drawn.
        self._seeds, self._is_loaded = seeds, np.zeros(len(seeds), bool)
        self._starts = [t.new_zeros(len(seeds), *t.shape[1:]) for t in (*self._state, *self._seen)]
        # The device counts the steps too, so that one graph serves for all of them.
        self._done, self._index = 0, self._rows.new_zeros(1)
        self._draws: list[Tensor] = []
        self._log: Any = None  # A `_Step`, made in a rollout's first step.

    @torch.no_grad()
    def collect(self, steps: int, rngs: Sequence[np.random.Generator]) -> RolloutBuffer:
        env, (agents, copies, _) = self._env, self._memory.shape
        noise = draw_noise(self._network, rngs, steps, copies)
        seeds = RandomDraws.of(rngs, self._seeds, steps, copies).seeds
        self._begin(noise, seeds - self._seeds.start)
        for self._done in range(steps):
            self._step()
            env.recipe.pulse()
        log: _Step = self._log
        actions, *results = (
            download(each).swapaxes(0, 1).reshape(steps, -1)
            for each in (log.decision.actions, *log.outcome)
        )
        outcome = note_rollout(env, self._stats, actions, Outcome(*results), seeds)
        transitions = Transitions.of(outcome, np.zeros(seeds.shape, bool), [], agents)
        # The log has what every step led to, so a break's row is just its place in there.
        firsts = np.arange(agents)[:, None] * steps * copies
        transitions = transitions._replace(
            last_rows=firsts + transitions.last_places,
            last_observations=[part.flatten(0, 2) for part in log.reached],
        )
        return RolloutBuffer.of(
            self._network, log.observations, None, log.memories, log.decision, transitions
        )

    def update_env(self) -> None:
        """Bring the state on the host up to date, so that it can be saved."""
        for array, tensor in zip(self._env.state, self._state, strict=True):
            array[:] = download(tensor)
        self._env.observe(self._env.rows)

    def _begin(self, noise: Array, places: Array) -> None:
        if len(missing := np.unique(places[~self._is_loaded[places]])):
            self._load(missing)
        self._index.zero_()
        if self._draws and len(self._draws[0]) == len(noise):
            for tensor, array in zip(self._draws, (noise, places), strict=True):
                tensor.copy_(torch.from_numpy(array))
            return
        # A rollout of another length needs new tensors, and so a new graph.
        self._draws, self._log = [upload(array, self._device) for array in (noise, places)], None
        self._step = self._compute.captured("The rollout step", self._play, self._changed_by_a_step)

    def _play(self) -> None:
        noise, upcoming = (each.index_select(0, self._index)[0] for each in self._draws)
        seen = list(map(self._by_agent, self._seen))
        decision = decide(self._network, seen, None, self._memory, noise)
        self._lengths += 1
        outcome: Any = self._twin.step(
            self._state, self._rows, decision.actions.flatten(), self._lengths
        )
        reached = self._twin.observe(self._state, self._rows)
        self._write(
            _Step(
                seen, self._memory, decision, list(map(self._by_agent, outcome)),
                list(map(self._by_agent, reached)),
            )
        )  # fmt: skip
        ended = outcome.ended | (self._lengths >= self._env.recipe.settings.max_episode_steps)
        self._lengths *= ~ended
        pairs = zip((*self._state, *reached), self._starts, strict=True)
        for target, (now, starts) in zip((*self._state, *self._seen), pairs, strict=True):
            flags = ended.view(-1, *[1] * (now.ndim - 1))
            torch.where(flags, pick(starts, upcoming), now, out=target)
        if self._network.memory:
            torch.mul(decision.memories, ~self._by_agent(ended).unsqueeze(2), out=self._memory)
        self._index += 1

    def _write(self, step: _Step) -> None:
        if self._log is None:
            steps = len(self._draws[0])
            self._log = tree_map_only(
                Tensor, lambda each: each.new_zeros(len(each), steps, *each.shape[1:]), step
            )
        for table, value in zip(tree_leaves(self._log), tree_leaves(step), strict=True):
            if value is not None and value.numel():
                table.index_copy_(1, self._index, value.unsqueeze(1))

    def _changed_by_a_step(self) -> list[Tensor]:
        logged = [table[:, self._done] for table in tree_leaves(self._log) if table is not None]
        return [*self._state, *self._seen, self._lengths, self._memory, self._index, *logged]

    def _load(self, places: Array) -> None:
        env, starts = self._env, []
        with env.recipe.watch.phase("environment"):
            for place in places.tolist():
                starts.append(env.twin.start(self._seeds[place]))
                env.recipe.pulse()
            state = list(map(np.stack, zip(*starts, strict=True)))
            seen = env.twin.observe(state, np.arange(len(places)))
        for table, array in zip(self._starts, (*state, *seen), strict=True):
            table[upload(places, self._device)] = upload(array, self._device)
        self._is_loaded[places] = True

    def _by_agent(self, tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, (len(self._stats), -1))

"""A twin on a device. During a rollout nothing is copied from the device, or to it."""

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.envs.backends.twin import TwinBatch
from kinlore.envs.batch import Outcome
from kinlore.learn.collect.stepper import OnEnd, RandomDraws, Transitions
from kinlore.learn.transfer import download, namespace, pick, upload


class DeviceStepper:
    """As `TensorStepper`. It takes over from `env`, whose records it updates after each rollout."""

    def __init__(
        self, env: TwinBatch, agents: int, device: torch.device, on_end: OnEnd, seeds: range
    ) -> None:
        self._env, self._agents, self._device, self._on_end = env, agents, device, on_end
        self._twin, self._rows = env.twin.on(namespace(device)), upload(env.rows, device)
        self._state = [upload(array.copy(), device) for array in env.state]
        self._lengths = upload(env.lengths.copy(), device)
        self._seen = self._twin.observe(self._state, self._rows)
        self.masks: Tensor | None = None
        self.observations = list(map(self._by_agent, self._seen))
        # The state and first observation for each of the seeds, filled in as they are drawn.
        self._seeds, self._is_loaded = seeds, np.zeros(len(seeds), bool)
        self._starts = [t.new_zeros(len(seeds), *t.shape[1:]) for t in (*self._state, *self._seen)]

    def begin(self, draws: RandomDraws) -> None:
        self._draws, places = draws, draws.seeds - self._seeds.start
        if len(missing := np.unique(places[~self._is_loaded[places]])):
            self._load(missing)
        self._upcoming = upload(places, self._device).unbind()
        self._log: list[tuple[Tensor, ...]] = []

    def step(self, actions: Tensor) -> Tensor:
        env, actions = self._env, actions.flatten()
        with env.recipe.watch.phase("environment"):
            self._lengths += 1
            outcome: tuple[Tensor, ...] = self._twin.step(  # type: ignore[assignment]
                self._state, self._rows, actions, self._lengths
            )
            reached = self._twin.observe(self._state, self._rows)
            at_limit = self._lengths >= env.recipe.settings.max_episode_steps
            ended, upcoming = outcome[1] | outcome[2] | at_limit, self._upcoming[len(self._log)]
            self._log.append((actions, *outcome, *reached))
            self._lengths *= ~ended
            pairs = zip((*self._state, *reached), self._starts, strict=True)
            for target, (now, starts) in zip((*self._state, *self._seen), pairs, strict=True):
                flags = ended.view(-1, *[1] * (now.ndim - 1))
                torch.where(flags, pick(starts, upcoming), now, out=target)
        env.recipe.pulse()
        return self._by_agent(ended)

    def finish(self) -> Transitions:
        env, columns = self._env, [torch.stack(each) for each in zip(*self._log, strict=True)]
        outcomes = []
        for seeds, actions, *taken in zip(
            self._draws.seeds, *map(download, columns[:4]), strict=True
        ):
            env.note_actions(env.rows, actions[:, None])
            outcomes.append(env.note_outcome(env.rows, Outcome(*taken)))
            if len(ended := env.rows[outcomes[-1].ended]):
                self._on_end(ended)
                env.note_reset(ended, seeds[ended])
        outcome = Outcome(*map(np.stack, zip(*outcomes, strict=True)))
        breaks = outcome.ended
        breaks[-1] = True
        places = upload(np.flatnonzero(breaks), self._device)
        last = [pick(reached.flatten(0, 1), places) for reached in columns[4:]]
        return Transitions.of(outcome, np.zeros_like(breaks), last, self._agents)

    def update_env(self) -> None:
        """Bring the state on the host up to date, so that it can be saved."""
        for array, tensor in zip(self._env.state, self._state, strict=True):
            array[:] = download(tensor)
        self._env.observe(self._env.rows)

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
        return tensor.unflatten(0, (self._agents, -1))

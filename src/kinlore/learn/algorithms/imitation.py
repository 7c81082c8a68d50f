"""Demonstrations as tensors, in a form that a minibatch can take."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array, padded
from kinlore.learn.algorithms.demonstrations import Demonstrations
from kinlore.learn.algorithms.minibatches import Samples
from kinlore.learn.algorithms.sequences import Sequences
from kinlore.learn.networks.actor_critic import INFERENCE_BATCH, Network
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.learn.transfer import pick, upload


class Examples:
    def __init__(self, corpus: Demonstrations, network: Network, pulse: Callable[[], None]) -> None:
        on_device = partial(upload, device=network.device)
        self._samples = Samples(
            observations=list(map(on_device, corpus.observations)),
            masks=None if corpus.masks is None else on_device(corpus.masks),
            memories=network.blank_memories(1)[0].expand(corpus.counts.sum(), -1),
            actions=on_device(corpus.actions),
            targets=on_device(corpus.returns[:, None]),
            counts=corpus.counts,
            sequences=None,
            seen=np.concatenate(corpus.rows),
        )
        self._owners, self._episodes = on_device(corpus.owners), on_device(corpus.episodes)
        self._last_discounts = on_device(corpus.last_discounts)
        self._all_terminated = corpus.all_terminated
        self._last_observations = list(map(on_device, corpus.last_observations))
        self._last_memories = network.blank_memories(corpus.last_observations[0].shape[1])
        if network.memory:
            self._remember(network, corpus.rows, corpus.firsts, pulse)

    def samples(self, scales: Tensor, value: Callable[[list[Tensor], Tensor], Tensor]) -> Samples:
        """Return the steps, with their returns scaled as each agent now scales its rewards."""
        returns = self._samples.targets[:, 0] / scales[self._owners]
        if not self._all_terminated:
            values = value(self._last_observations, self._last_memories)
            returns += self._last_discounts * values[self._owners, self._episodes, 0]
        return replace(self._samples, targets=returns.unsqueeze(1))

    def _remember(
        self, network: Network, steps: list[Array], firsts: list[Array], pulse: Callable[[], None]
    ) -> None:
        """Note what the network remembers now. An episode's first sequence needs none of it."""
        device, rows, begins = network.device, padded(steps), padded(firsts).astype(bool)
        after = network.blank_memories(rows.shape[1])
        goes_on = upload(~begins, device).unsqueeze(2)
        for start in range(0, rows.shape[1], INFERENCE_BATCH):
            chunk = slice(start, start + INFERENCE_BATCH)
            recurrent = RecurrentState(torch.zeros_like(after[:, chunk]), begins[:, chunk].copy())
            recurrent.memories[:, 0] = after[:, start - 1] * goes_on[:, start]
            recurrent.firsts[:, 0] = True  # type: ignore[index]
            seen = [pick(p, upload(rows[:, chunk], device)) for p in self._samples.observations]
            with torch.no_grad():
                after[:, chunk] = network.features(seen, recurrent)[1]
            pulse()
        before = after.roll(1, dims=1) * goes_on
        self._samples = replace(
            self._samples,
            memories=torch.cat([m[: len(own)] for m, own in zip(before, steps, strict=True)]),
            sequences=[Sequences(np.arange(len(own)), own) if len(own) else None for own in firsts],
        )
        lasts = upload(padded([np.flatnonzero(np.roll(own, -1)) for own in firsts]), device)
        self._last_memories = after.gather(1, lasts.unsqueeze(2).expand_as(self._last_memories))

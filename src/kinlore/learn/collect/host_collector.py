"""Rollouts of any environment: it steps on the host, and PyTorch acts on any device."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kinlore.learn.collect.rollout_buffer import Decision, RolloutBuffer, decide, draw_noise
from kinlore.learn.collect.stepper import HostStepper, RandomDraws
from kinlore.learn.device import Compute
from kinlore.learn.networks.actor_critic import Network
from kinlore.learn.policy import diverged
from kinlore.learn.transfer import download, upload


class HostCollector:
    def __init__(
        self, stepper: HostStepper, network: Network, memory: Tensor, seeds: range, compute: Compute
    ) -> None:
        """`memory` is updated in place. New episodes take their seeds from `seeds`."""
        self._stepper, self._network, self._memory, self._seeds = stepper, network, memory, seeds
        self._decide = compute.captured("Acting", partial(decide, network), state=list)
        # What a capture makes in inference mode, a later capture outside it cannot update.
        self._mode = torch.no_grad if compute.capture else torch.inference_mode

    def collect(self, steps: int, rngs: Sequence[np.random.Generator]) -> RolloutBuffer:
        stepper, network, memory = self._stepper, self._network, self._memory
        (agents, copies, _), device = memory.shape, network.device
        noise = upload(draw_noise(network, rngs, steps, copies), device)
        stepper.begin(RandomDraws.of(rngs, self._seeds, steps, copies))
        parts, has_masks = len(stepper.observations), stepper.masks is not None
        seen = [*stepper.observations, *[stepper.masks] * has_masks]
        sources = [*map(torch.from_numpy, seen), memory]
        stored = [
            torch.empty(agents, steps, *s.shape[1:], dtype=s.dtype, device=device) for s in sources
        ]
        decisions: list[Decision] = []
        with self._mode():
            for own_noise, *now in zip(noise, *(each.unbind(1) for each in stored), strict=True):
                for place, source in zip(now, sources, strict=True):
                    place.copy_(source)
                masks = now[parts] if has_masks else None
                decisions.append(self._decide(now[:parts], masks, now[-1], own_noise))
                self._step(decisions[-1])
        transitions = stepper.finish()
        last = [upload(part, device) for part in transitions.last_observations]
        columns = zip(*decisions, strict=True)
        return RolloutBuffer.of(
            network, stored[:parts], stored[parts] if has_masks else None, stored[-1],
            Decision._make(None if each[0] is None else torch.stack(each, 1) for each in columns),
            transitions._replace(last_observations=last),
        )  # fmt: skip

    def _step(self, decision: Decision) -> None:
        chosen = download(decision.actions)
        if chosen.dtype.kind == "f" and not np.isfinite(chosen).all():
            raise diverged()  # Or the environment would take the blame.
        ended = self._stepper.step(chosen)
        if self._network.memory:
            goes_on = upload(~ended.reshape(len(chosen), -1, 1), self._memory.device)
            torch.mul(decision.memories, goes_on, out=self._memory)

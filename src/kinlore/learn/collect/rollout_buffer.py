"""Play a group's policies for a fixed number of steps in every copy of the environment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.envs.batch import BatchEnv
from kinlore.learn.collect.device_stepper import DeviceStepper
from kinlore.learn.collect.stepper import HostStepper, OnEnd, RandomDraws, Transitions
from kinlore.learn.networks.actor_critic import Network
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.learn.policy import action_noise, diverged
from kinlore.learn.transfer import download, pick, upload


@dataclass(frozen=True, slots=True)
class RolloutBuffer:
    """Tensors and arrays are [agents, steps, copies, ...]."""

    observations: list[Tensor]
    masks: Tensor | None
    memories: Tensor  # Before each step.
    actions: Tensor  # As sampled, before any clipping or sticking.
    log_probs: Tensor
    values: Tensor | None  # If acting gave them for nothing.
    # The rest are as in `Transitions`, but that the last two have each agent's own breaks.
    rewards: Array
    terminated: Array
    ended: Array
    breaks: Array
    last_places: Tensor
    last_observations: list[Tensor]
    last_memories: Tensor

    def following(self, values: Tensor, last_values: Tensor) -> Tensor:
        """From values of the observations that steps began at, return those that they led to."""
        following = values.roll(-1, dims=1)
        places = self.last_places.unsqueeze(2).expand_as(last_values)
        following.flatten(1, 2).scatter_(1, places, last_values)
        return following


class TensorStepper:
    """A `HostStepper` for networks in PyTorch."""

    def __init__(self, env: BatchEnv, agents: int, device: torch.device, on_end: OnEnd) -> None:
        self._host, self._device = (host := HostStepper(env, agents, on_end)), device
        self.observations, self.begin = list(map(torch.from_numpy, host.observations)), host.begin
        self.masks = None if host.masks is None else torch.from_numpy(host.masks)

    def step(self, actions: Tensor) -> Tensor:
        chosen = download(actions)
        if chosen.dtype.kind == "f" and not np.isfinite(chosen).all():
            raise diverged()  # Or the environment would take the blame.
        return torch.from_numpy(self._host.step(chosen).reshape(len(chosen), -1))

    def finish(self) -> Transitions:
        transitions = self._host.finish()
        last = [upload(part, self._device) for part in transitions.last_observations]
        return transitions._replace(last_observations=last)


def collect(
    stepper: TensorStepper | DeviceStepper, network: Network, memory: Tensor, steps: int,
    rngs: Sequence[np.random.Generator], seeds: range,
) -> RolloutBuffer:  # fmt: skip
    """`memory` is updated in place. New episodes take their seeds from `seeds`."""
    (agents, copies, _), device = memory.shape, network.device
    noises = [action_noise(network.actions, rng, steps, copies) for rng in rngs]
    noise = upload(np.stack(noises, 1), device)
    stepper.begin(RandomDraws.of(rngs, seeds, steps, copies))
    sources = [*stepper.observations, *([] if stepper.masks is None else [stepper.masks]), memory]
    stored = [
        torch.empty(agents, steps, *s.shape[1:], dtype=s.dtype, device=device) for s in sources
    ]
    parts, results = len(stepper.observations), []
    with torch.inference_mode():
        for own_noise, *now in zip(noise, *(each.unbind(1) for each in stored), strict=True):
            for place, source in zip(now, sources, strict=True):
                place.copy_(source)
            outputs, values, after = network.policy_outputs(now[:parts], RecurrentState(now[-1]))
            masks = None if stepper.masks is None else now[parts]
            chosen = network.head.choose(outputs, masks, own_noise)
            results.append((chosen, outputs, values, after))
            ended = stepper.step(chosen)
            if network.memory:
                torch.mul(after, ~ended.to(device).unsqueeze(2), out=memory)
    transitions = stepper.finish()
    last_rows = upload(transitions.last_rows, device)
    last_places = upload(transitions.last_places, device)

    all_chosen, all_outputs, all_values, all_after = zip(*results, strict=True)
    actions, after = torch.stack(all_chosen, 1), torch.stack(all_after, 1).flatten(1, 2)
    masks = None if stepper.masks is None else stored[parts]
    with torch.no_grad():
        flat_masks = None if masks is None else masks.flatten(1, 2)
        scores = network.head.score(torch.cat(all_outputs, 2), flat_masks, actions.flatten(1, 2))
    return RolloutBuffer(
        observations=stored[:parts],
        masks=masks,
        memories=stored[-1],
        actions=actions,
        log_probs=scores.log_probs.view(agents, steps, copies),
        values=None if values is None else torch.stack(all_values, 1).mT.contiguous(),
        rewards=transitions.rewards,
        terminated=transitions.terminated,
        ended=transitions.ended,
        breaks=transitions.breaks,
        last_places=last_places,
        last_observations=[pick(part, last_rows) for part in transitions.last_observations],
        last_memories=after.gather(1, last_places.unsqueeze(2).expand(-1, -1, after.shape[2])),
    )

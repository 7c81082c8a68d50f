"""Play a group's policies for a fixed number of steps in every copy of the environment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.learn.collect.device_stepper import DeviceStepper
from kinlore.learn.collect.stepper import HostStepper, RandomDraws
from kinlore.learn.networks.actor_critic import Network
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.learn.transfer import padded, pick, upload


@dataclass(frozen=True, slots=True)
class RolloutBuffer:
    """Tensors and arrays are [agents, steps, copies, ...]."""

    observations: list[Tensor]
    masks: Tensor | None
    memories: Tensor  # Before each step.
    actions: Tensor  # As sampled, before any clipping or sticking.
    log_probs: Tensor
    values: Tensor | None  # If acting gave them for nothing.
    rewards: Array
    terminated: Array  # With `atari.episodic_life`, these two count a lost life too.
    ended: Array
    breaks: Array  # See `Transitions`.
    # [agents, most breaks, ...]: each break's index among its agent's steps, and what it led to.
    last_places: Tensor
    last_observations: list[Tensor]
    last_memories: Tensor

    def following(self, values: Tensor, last_values: Tensor) -> Tensor:
        """From values of the observations that steps began at, return those that they led to."""
        following = values.roll(-1, dims=1)
        places = self.last_places.unsqueeze(2).expand_as(last_values)
        following.flatten(1, 2).scatter_(1, places, last_values)
        return following


def collect(
    stepper: HostStepper | DeviceStepper, network: Network, memory: Tensor, steps: int,
    rngs: Sequence[np.random.Generator], *, seeds: range, lives_end: bool,
) -> RolloutBuffer:  # fmt: skip
    """`memory` is updated in place. New episodes take their seeds from `seeds`."""
    (agents, copies, _), device = memory.shape, network.device
    noise = upload(np.stack([network.head.noise(rng, steps, copies) for rng in rngs], 1), device)
    stepper.begin(
        RandomDraws(
            np.hstack([rng.integers(seeds.start, seeds.stop, (steps, copies)) for rng in rngs]),
            np.hstack([rng.random((steps, copies)) for rng in rngs]),
        )
    )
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

    def by_agent(array: Array) -> Array:
        return np.ascontiguousarray(array.reshape(steps, agents, copies).swapaxes(0, 1))

    rewards, terminated, truncated = transitions.outcome
    breaks = terminated | truncated
    breaks[-1] = True
    terminated = terminated | (transitions.setbacks & lives_end)
    own_breaks, orders = by_agent(breaks), by_agent(breaks.cumsum() - 1)
    places = padded([np.flatnonzero(own) for own in own_breaks])
    last_rows = upload(np.take_along_axis(orders.reshape(agents, -1), places, 1), device)
    last_places = upload(places, device)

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
        rewards=by_agent(rewards),
        terminated=by_agent(terminated),
        ended=by_agent(terminated | truncated),
        breaks=own_breaks,
        last_places=last_places,
        last_observations=[pick(part, last_rows) for part in transitions.last_observations],
        last_memories=after.gather(1, last_places.unsqueeze(2).expand(-1, -1, after.shape[2])),
    )

"""What a group's policies saw and did, for a fixed number of steps in every copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from kinlore.base.tensors import Array
from kinlore.learn.collect.stepper import Transitions
from kinlore.learn.networks.actor_critic import Network
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.learn.policy import rollout_noise
from kinlore.learn.transfer import pick, upload


class Decision(NamedTuple):
    """Of one step. For a rollout, each has an axis of steps after that of agents."""

    actions: Tensor
    outputs: Tensor  # These three are a `NetworkOutput`.
    values: Tensor | None
    memories: Tensor


def decide(
    network: Network, observations: Sequence[Tensor], masks: Tensor | None, memories: Tensor,
    noise: Tensor,
) -> Decision:  # fmt: skip
    outputs, values, after = network.policy_outputs(observations, RecurrentState(memories))
    return Decision(network.head.choose(outputs, masks, noise), outputs, values, after)


def draw_noise(
    network: Network, rngs: Sequence[np.random.Generator], steps: int, copies: int
) -> Array:
    """Return [steps, agents, copies, width]."""
    actions, correlation = network.actions, network.noise_correlation
    return np.stack([rollout_noise(actions, rng, steps, copies, correlation) for rng in rngs], 1)


@dataclass(frozen=True, slots=True)
class RolloutBuffer:
    """Tensors and arrays are [agents, steps, copies, ...]. The next rollout may overwrite them."""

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

    @classmethod
    def of(
        cls, network: Network, observations: list[Tensor], masks: Tensor | None, memories: Tensor,
        decided: Decision, transitions: Transitions,
    ) -> Self:  # fmt: skip
        last_rows = upload(transitions.last_rows, network.device)
        last_places = upload(transitions.last_places, network.device)
        after = decided.memories.flatten(1, 2)
        scores = network.head.score(
            decided.outputs.transpose(1, 2).flatten(2),
            None if masks is None else masks.flatten(1, 2),
            decided.actions.flatten(1, 2),
        )
        return cls(
            observations=observations,
            masks=masks,
            memories=memories,
            actions=decided.actions,
            log_probs=scores.log_probs.view(transitions.breaks.shape),
            values=None if decided.values is None else decided.values.mT.contiguous(),
            rewards=transitions.rewards,
            terminated=transitions.terminated,
            ended=transitions.ended,
            breaks=transitions.breaks,
            last_places=last_places,
            last_observations=[pick(part, last_rows) for part in transitions.last_observations],
            last_memories=after.gather(1, last_places.unsqueeze(2).expand(-1, -1, after.shape[2])),
        )

    def following(self, values: Tensor, last_values: Tensor) -> Tensor:
        """From values of the observations that steps began at, return those that they led to."""
        following = values.roll(-1, dims=1)
        places = self.last_places.unsqueeze(2).expand_as(last_values)
        following.flatten(1, 2).scatter_(1, places, last_values)
        return following

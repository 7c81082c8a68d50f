"""Steps to learn from, and minibatches of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinlore.base.tensors import Array, padded
from kinlore.learn.algorithms.sequences import Sequences
from kinlore.learn.networks.recurrent import RecurrentState
from kinlore.learn.transfer import pick, upload


class Batch(NamedTuple):
    """Tensors are [agents, steps, ...]."""

    observations: list[Tensor]
    masks: Tensor | None
    recurrent: RecurrentState
    actions: Tensor
    targets: Tensor

    def followed_by(self, other: "Batch") -> "Batch":
        """The targets stay this batch's own."""

        def join(first: Any, second: Any) -> Any:
            if isinstance(first, Tensor):
                return torch.cat([first, second], 1)
            return None if first is None or second is None else np.hstack([first, second])

        return Batch(
            list(map(join, self.observations, other.observations)), join(self.masks, other.masks),
            RecurrentState(*map(join, self.recurrent, other.recurrent)),
            join(self.actions, other.actions), self.targets,
        )  # fmt: skip


@dataclass(frozen=True, slots=True, kw_only=True)
class Samples:
    """The agents' steps, end to end."""

    observations: list[Tensor]
    masks: Tensor | None
    memories: Tensor
    actions: Tensor
    targets: Tensor  # [steps, numbers]: what the loss needs to know of each step.
    counts: Array  # Of each agent's steps.
    sequences: Sequence[Sequences | None] | None  # Without memory, each step stands alone.
    seen: Array | None = None  # Each step's row of `observations`, where agents share those.

    def minibatches(self, rngs: Sequence[np.random.Generator], count: int) -> list[Array]:
        """Deal each agent's steps evenly, so that no leftover of a few takes a whole step."""
        if self.sequences:
            pairs = zip(self.sequences, rngs, strict=True)
            orders = [own.shuffled(rng) for own, rng in pairs if own]
        else:
            orders = [rng.permutation(self.counts[0]) for rng in rngs]
        return np.array_split(np.stack(orders), count, axis=1)

    def sample(self, rngs: Sequence[np.random.Generator], count: int) -> tuple[Array, Array]:
        """Return about `count` rows for each agent, and their weights, which are 0 for padding."""
        chosen = []
        for agent, rng in enumerate(rngs):
            own, total = self.sequences[agent] if self.sequences else None, self.counts[agent]
            size = count if total else 0
            chosen.append(own.sample(rng, size) if own else rng.integers(total or 1, size=size))
        rows, sizes = padded(chosen), np.array([[len(own)] for own in chosen])
        weights = (np.arange(rows.shape[1]) < sizes) / np.maximum(sizes, 1)
        return rows, weights.astype(np.float32)

    def take(self, rows: Array) -> Batch:
        """`rows` is [agents, steps], and counts from each agent's own first step."""
        device, firsts = self.actions.device, None
        if self.sequences:
            pairs = zip(self.sequences, rows, strict=True)
            firsts = np.stack([each.firsts(own) if each else own >= 0 for each, own in pairs])
        starts = np.where(self.counts > 0, self.counts.cumsum() - self.counts, 0)
        places = rows + starts[:, None]
        own = upload(places, device)
        seen = own if self.seen is None else upload(self.seen[places], device)
        return Batch(
            [pick(part, seen) for part in self.observations],
            None if self.masks is None else pick(self.masks, seen),
            RecurrentState(pick(self.memories, own), firsts),
            pick(self.actions, seen),
            pick(self.targets, own),
        )

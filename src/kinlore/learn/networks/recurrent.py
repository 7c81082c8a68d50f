"""An optional GRU."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.base.tensors import Array, padded
from kinlore.learn.networks.layers import Linear
from kinlore.learn.transfer import upload


class RecurrentState(NamedTuple):
    """What a batch of steps remembers."""

    memories: Tensor  # [agents, steps, width]: the state before each step.
    firsts: Array | None = None  # Where false, a step goes on from the one before it instead.


class Memory(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.inputs = Linear(features, width)
        self.gru = _GRU(width)

    def forward(self, features: Tensor, recurrent: RecurrentState) -> Tensor:
        """Return the state after each step."""
        gates, firsts = self.gru.from_inputs(self.inputs(features.mT).relu().mT), recurrent.firsts
        if firsts is None:
            return self.gru(gates, recurrent.memories)
        # Sequences are laid side by side, as [time, agents, sequences], and stepped together.
        agents = np.arange(len(firsts))[:, None]
        starts, lanes = padded([np.flatnonzero(own) for own in firsts]), firsts.cumsum(1) - 1
        times = np.arange(firsts.shape[1]) - starts[agents, lanes]
        places = tuple(upload(index, gates.device) for index in (times, agents, lanes))
        laid = gates.new_zeros(times.max() + 1, *starts.shape, gates.shape[2])
        states = [recurrent.memories[places[1], upload(starts, gates.device)]]
        for step in laid.index_put(places, gates):
            states.append(self.gru(step, states[-1]))
        return torch.stack(states[1:])[places]


class _GRU(nn.Module):
    """One step of `nn.GRU`, under the same names, with weights for each agent."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(1, 3 * width, *shape) - 1) * width**-0.5)

        self.weight_ih_l0, self.weight_hh_l0 = uniform(width), uniform(width)
        self.bias_ih_l0, self.bias_hh_l0 = uniform(), uniform()
        self._sizes = [2 * width, width]
        # The update gate starts mostly shut, so that early cues last.
        self.bias_hh_l0.data[:, width : 2 * width] = 2.0

    def from_inputs(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias_ih_l0.unsqueeze(1), inputs, self.weight_ih_l0.mT)

    def forward(self, from_inputs: Tensor, state: Tensor) -> Tensor:
        from_state = torch.baddbmm(self.bias_hh_l0.unsqueeze(1), state, self.weight_hh_l0.mT)
        (gates, news), (state_gates, state_news) = (
            each.split_with_sizes(self._sizes, 2) for each in (from_inputs, from_state)
        )
        reset, keep = (gates + state_gates).sigmoid().chunk(2, 2)
        return torch.lerp(news.addcmul(reset, state_news).tanh(), state, keep)

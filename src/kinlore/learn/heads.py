"""Action distributions. `torch.distributions` would cost more than these small networks do."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.base.tensors import Array
from kinlore.envs.actions import Actions

_MASKED_LOGIT = -1e9  # Finite, so that a masked choice adds 0 and not NaN to the entropy.


class Scores(NamedTuple):
    """One value for each sample."""

    log_probs: Tensor
    entropy: Tensor
    masked_loss: Tensor | None  # Minus the log of the chance of a legal action without the mask.


class CategoricalHead(nn.Module):
    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self._actions = actions
        self.width = sum(actions.choices)

    def sample(self, outputs: Array, masks: Array | None, rng: np.random.Generator | None) -> Array:
        noise = 0 if rng is None else rng.gumbel(size=outputs.shape)
        return self._actions.best(outputs + noise, masks)

    def score(self, outputs: Tensor, masks: Tensor | None, actions: Tensor) -> Scores:
        choices = self._actions.choices
        legal = outputs if masks is None else outputs.masked_fill(~masks, _MASKED_LOGIT)
        if len(choices) == 1:
            log_probs = legal.log_softmax(1)
            chosen = log_probs.gather(1, actions)
        else:
            groups = [group.log_softmax(1) for group in legal.split(choices, dim=1)]
            log_probs = torch.cat(groups, dim=1)
            chosen = log_probs.gather(1, actions + torch.tensor([0, *choices[:-1]]).cumsum(0))
        masked_loss = None
        if masks is not None:
            pairs = zip(outputs.split(choices, dim=1), legal.split(choices, dim=1), strict=True)
            masked_loss = torch.stack([a.logsumexp(1) - b.logsumexp(1) for a, b in pairs]).sum(0)
        return Scores(chosen.sum(1), -(log_probs.exp() * log_probs).sum(1), masked_loss)


class GaussianHead(nn.Module):
    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.width = actions.space.width
        # The action range is [-1, 1] here; a spread of 1 would clip a third of the samples.
        self.log_std = nn.Parameter(torch.full((self.width,), -0.5))

    def sample(self, outputs: Array, masks: Array | None, rng: np.random.Generator | None) -> Array:
        if rng is None:
            return outputs
        noise = rng.standard_normal(outputs.shape, dtype=np.float32)
        return outputs + np.exp(self.log_std.detach().numpy()) * noise

    def score(self, outputs: Tensor, masks: Tensor | None, actions: Tensor) -> Scores:
        log_volume = self.log_std.sum() + 0.5 * self.width * math.log(2 * math.pi)
        distances = ((actions - outputs) * torch.exp(-self.log_std)).square().sum(1)
        entropy = (log_volume + 0.5 * self.width).expand(len(outputs))
        return Scores(-0.5 * distances - log_volume, entropy, None)

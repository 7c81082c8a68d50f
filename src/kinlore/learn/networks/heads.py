"""Action distributions. `torch.distributions` would cost more than these small networks do.

Outputs are [agents, width, batch]. Masks, noise and actions are [agents, batch, width].
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinlore.envs.actions import Actions
from kinlore.learn.constants import MASKED_LOGIT


class Scores(NamedTuple):
    """Each is [agents, batch]."""

    log_probs: Tensor
    entropy: Callable[[], Tensor]  # Worked out only if it is wanted.
    masked_loss: Tensor | None  # Minus the log of the chance of a legal action without the mask.


class CategoricalHead(nn.Module):
    offsets: Tensor

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self._choices, self.width = actions.choices, sum(actions.choices)
        offsets = torch.tensor([0, *actions.choices[:-1]]).cumsum(0)
        self.register_buffer("offsets", offsets, persistent=False)

    def choose(self, outputs: Tensor, masks: Tensor | None, noise: Tensor | None) -> Tensor:
        scores = outputs.mT if noise is None else noise + outputs.mT
        if masks is not None:
            scores = torch.where(masks, scores, -math.inf)
        if len(self._choices) == 1:
            return scores.argmax(2, keepdim=True)
        return torch.stack([group.argmax(2) for group in scores.split(self._choices, 2)], 2)

    def score(self, outputs: Tensor, masks: Tensor | None, actions: Tensor) -> Scores:
        choices = self._choices
        legal = outputs if masks is None else torch.where(masks.mT, outputs, MASKED_LOGIT)
        if len(choices) == 1:
            log_probs = legal.log_softmax(1)
            chosen = log_probs.gather(1, actions.mT).squeeze(1)
        else:
            log_probs = torch.cat([group.log_softmax(1) for group in legal.split(choices, 1)], 1)
            chosen = log_probs.gather(1, (actions + self.offsets).mT).sum(1)
        masked_loss = None
        if masks is not None:
            pairs = zip(outputs.split(choices, 1), legal.split(choices, 1), strict=True)
            masked_loss = torch.stack([a.logsumexp(1) - b.logsumexp(1) for a, b in pairs]).sum(0)
        return Scores(chosen, lambda: -(log_probs.exp() * log_probs).sum(1), masked_loss)


class GaussianHead(nn.Module):
    def __init__(self, actions: Actions, log_std: float) -> None:
        super().__init__()
        self.width = actions.space.width
        self.log_std = nn.Parameter(torch.full((1, self.width), log_std))

    def choose(self, outputs: Tensor, masks: Tensor | None, noise: Tensor | None) -> Tensor:
        if noise is None:
            return outputs.mT
        return torch.addcmul(outputs.mT, self.log_std.exp().unsqueeze(1), noise)

    def score(self, outputs: Tensor, masks: Tensor | None, actions: Tensor) -> Scores:
        log_volume = self.log_std.sum(1, keepdim=True) + 0.5 * self.width * math.log(2 * math.pi)
        distances = ((actions.mT - outputs) * torch.exp(-self.log_std).unsqueeze(2)).square().sum(1)
        entropy = (log_volume + 0.5 * self.width).expand_as(distances)
        return Scores(-0.5 * distances - log_volume, lambda: entropy, None)

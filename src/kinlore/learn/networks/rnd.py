"""Random network distillation (arXiv 1810.12894).

A predictor learns to copy a fixed random network on the states that the agent visits. Its error
stays high only where the agent has seldom been.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinlore.config.environment import Part
from kinlore.learn.networks.cnn import as_images, float_type
from kinlore.learn.networks.encoders import DiscreteEncoder, examples
from kinlore.learn.networks.layers import Linear, as_rows
from kinlore.learn.networks.normalise import RunningMoments

_HIDDEN, _OUTPUTS = 128, 32
_LARGEST_IMAGE_SIDE = 21
_CLIP = 5.0
_FORGETTING = 0.1  # For each update.
_LARGEST_REWARD = 100.0


class Novelty(nn.Module):
    usual_error: Tensor

    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__()
        self._parts = parts
        self.one_hot = nn.ModuleList(
            DiscreteEncoder(part) if part.kind == "discrete" else nn.Identity() for part in parts
        )
        width = self.features(examples(parts)).shape[2]
        self.moments = RunningMoments(width, scale_free=all(part.scale_free for part in parts))
        self.register_buffer("usual_error", torch.zeros(1))
        self.target = _layers(width, _HIDDEN, _OUTPUTS).requires_grad_(False)
        self.predictor = _layers(width, _HIDDEN, _HIDDEN, _OUTPUTS)

    def features(self, observations: Sequence[Tensor]) -> Tensor:
        """They are fixed: with the policy's own features, a state would look new as those move."""
        columns = []
        for part, one_hot, batch in zip(self._parts, self.one_hot, observations, strict=True):
            if part.kind == "image":
                images = as_images(part, batch).flatten(0, 1).to(float_type(part))
                window = [-(-side // _LARGEST_IMAGE_SIDE) for side in images.shape[2:]]
                batch = functional.avg_pool2d(images, window).unflatten(0, batch.shape[:2])
            columns.append(as_rows(one_hot(batch)).to(float_type(part)))
        return torch.cat(columns, dim=2)

    def forward(self, features: Tensor) -> Tensor:
        """Return the predictor's error on each row."""
        inputs = self.moments(features).clamp(-_CLIP, _CLIP).mT
        return (self.predictor(inputs) - self.target(inputs)).square().mean(1)

    def rewards(self, errors: Tensor) -> Tensor:
        """Return errors as multiples of the recent mean, so that the least known always pays."""
        self.usual_error.lerp_(errors.mean(1), torch.where(self.usual_error > 0, _FORGETTING, 1.0))
        return (errors / (self.usual_error.unsqueeze(1) + 1e-12)).clamp(max=_LARGEST_REWARD)


def _layers(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.extend([Linear(inputs, outputs), nn.ReLU()])
    return nn.Sequential(*list(layers)[:-1])

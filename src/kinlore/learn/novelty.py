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
from kinlore.envs.codec import allocate
from kinlore.learn.encoders import DiscreteEncoder
from kinlore.learn.images import as_images
from kinlore.learn.layers import initialise
from kinlore.learn.normalise import RunningMoments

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
        self._one_hot = {part: DiscreteEncoder(part) for part in parts if part.kind == "discrete"}
        examples = allocate(parts, 1)
        for part, example in zip(parts, examples, strict=True):
            if part.kind == "discrete":
                example[:] = part.bounds()[0].reshape(part.shape)
        width = self.features([torch.from_numpy(example) for example in examples]).shape[1]
        self.moments = RunningMoments(width)
        self.register_buffer("usual_error", torch.zeros(()))
        self.target = _layers(width, _HIDDEN, _OUTPUTS).requires_grad_(False)
        self.predictor = _layers(width, _HIDDEN, _HIDDEN, _OUTPUTS)

    def features(self, observations: Sequence[Tensor]) -> Tensor:
        """They are fixed: with the policy's own features, a state would look new as those move."""
        columns = []
        for part, batch in zip(self._parts, observations, strict=True):
            if part.kind == "discrete":
                batch = self._one_hot[part](batch)
            elif part.kind == "image":
                batch = as_images(part, batch).float()
                batch = functional.avg_pool2d(
                    batch, [-(-s // _LARGEST_IMAGE_SIDE) for s in batch.shape[2:]]
                )
            columns.append(batch.reshape(len(batch), -1).float())
        return torch.cat(columns, dim=1)

    def forward(self, features: Tensor) -> Tensor:
        """Return the predictor's error on each row."""
        inputs = self.moments(features).clamp(-_CLIP, _CLIP)
        return (self.predictor(inputs) - self.target(inputs)).square().mean(1)

    def rewards(self, errors: Tensor) -> Tensor:
        """Return errors as multiples of the recent mean, so that the least known always pays."""
        self.usual_error.lerp_(errors.mean(), _FORGETTING if self.usual_error else 1.0)
        return (errors / (self.usual_error + 1e-12)).clamp(max=_LARGEST_REWARD)


def _layers(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        layers.extend([initialise(nn.Linear(inputs, outputs)), nn.ReLU()])
    return nn.Sequential(*list(layers)[:-1])

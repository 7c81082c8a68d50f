"""Convolutional encoders."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kinlore.config.environment import Part
from kinlore.learn.layers import initialise
from kinlore.learn.normalise import RunningMoments

_LARGE_IMAGE_SIDE = 48
_FRAME_SPREADS = 2  # Standard deviations to one unit of input.
_LEAST_FRAME_SPREAD = 0.02  # Of the space's range.
_FRAMES_SAMPLED = 64


def _channels_last(part: Part) -> bool:
    return len(part.shape) > 2 and part.shape[-1] < part.shape[-3]


def _sides(part: Part) -> tuple[int, ...]:
    return part.shape[-3:-1] if _channels_last(part) else part.shape[-2:]


def as_images(part: Part, batch: Tensor) -> Tensor:
    """Return [batch, channels, height, width]. Stacked frames become channels."""
    batch = batch.movedim(-1, -3) if _channels_last(part) else batch
    return batch.reshape(len(batch), -1, *_sides(part))


class BoardEncoder(nn.Module):
    """For small images."""

    span_seen: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part = part
        self._low, self._span = min(part.low), max(part.high) - min(part.low) or 1.0
        # Many boards are declared as 0 to 255 but hold only a few small codes.
        self.register_buffer("span_seen", torch.zeros(()))
        first_stride = 1 if max(_sides(part)) <= 12 else 2
        self.layers = _convolutions(part, [(16, 3, first_stride, 1), (32, 3, 2, 1)])

    def forward(self, batch: Tensor) -> Tensor:
        images = _pixels_first(self._part, batch)
        images.sub_(self._low).div_(float(self.span_seen) or self._span)
        return _convolve(self.layers, images)

    def update_statistics(self, batch: Tensor) -> None:
        self.span_seen.clamp_(min=float(batch.max()) - self._low)


class FrameEncoder(nn.Module):
    """For large images. Taking the mean frame away leaves what moves, however small it is."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part, self._span = part, max(part.high) - min(part.low) or 1.0
        self.moments = RunningMoments(part.width)
        self.layers = _convolutions(part, [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)])  # DQN's.

    def forward(self, batch: Tensor) -> Tensor:
        images, moments = _pixels_first(self._part, batch), self.moments
        spread = float(moments.variance.mean()) ** 0.5 if moments.count else self._span
        spread = max(_FRAME_SPREADS * spread, _LEAST_FRAME_SPREAD * self._span)
        images.sub_(moments.mean.view(images.shape[1:])).div_(spread).clamp_(-5, 5)
        return _convolve(self.layers, images)

    def update_statistics(self, batch: Tensor) -> None:
        sample = batch[:: -(-len(batch) // _FRAMES_SAMPLED) | 1]  # Odd, to reach every copy.
        self.moments.update(_pixels_first(self._part, sample).flatten(1))


def image_encoder(part: Part) -> nn.Module:
    return FrameEncoder(part) if min(_sides(part)) >= _LARGE_IMAGE_SIDE else BoardEncoder(part)


def _convolutions(part: Part, shapes: Sequence[tuple[int, int, int, int]]) -> nn.Sequential:
    layers, channels = nn.Sequential(), part.width // math.prod(_sides(part))
    for width, kernel, stride, padding in shapes:
        layers.append(initialise(nn.Conv2d(channels, width, kernel, stride, padding)))
        layers.append(nn.ReLU(inplace=True))
        channels = width
    return layers


def _pixels_first(part: Part, batch: Tensor) -> Tensor:
    """Return new [batch, height, width, channels] floats, the layout that convolves fastest."""
    return as_images(part, batch).permute(0, 2, 3, 1).contiguous().to(torch.float32, copy=True)


def _convolve(layers: nn.Sequential, images: Tensor) -> Tensor:
    return layers(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)

"""Convolutional encoders."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from kinlore.config.environment import Part
from kinlore.learn.layers import Convolution
from kinlore.learn.normalise import RunningMoments

_LARGE_IMAGE_SIDE = 48
_FRAME_SPREADS = 2  # Standard deviations to one unit of input.
_LEAST_FRAME_SPREAD = 0.02  # Of the space's range.
_FRAMES_SAMPLED = 64
_FRAMES_IN_CACHE = 64  # A whole minibatch's maps would not fit in a CPU's.


def _channels_last(part: Part) -> bool:
    return len(part.shape) > 2 and part.shape[-1] < part.shape[-3]


def _sides(part: Part) -> tuple[int, ...]:
    return part.shape[-3:-1] if _channels_last(part) else part.shape[-2:]


def as_images(part: Part, batch: Tensor) -> Tensor:
    """Return [agents, batch, channels, height, width]. Stacked frames become channels."""
    batch = batch.movedim(-1, -3) if _channels_last(part) else batch
    return batch.reshape(*batch.shape[:2], -1, *_sides(part))


class BoardEncoder(nn.Module):
    """For small images."""

    span_seen: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part, self._low = part, min(part.low)
        # Many boards are declared as 0 to 255 but hold only a few small codes.
        self.register_buffer("span_seen", torch.zeros(1))
        first_stride = 1 if max(_sides(part)) <= 12 else 2
        self.layers = _convolutions(part, [(16, 3, first_stride, 1), (32, 3, 2, 1)])

    def forward(self, batch: Tensor) -> Tensor:
        span = torch.where(self.span_seen > 0, self.span_seen, self._part.span)
        images = _pixels_first(self._part, batch).sub_(self._low).div_(span.view(-1, 1, 1, 1, 1))
        return _convolve(self.layers, images)

    def update_statistics(self, batch: Tensor) -> None:
        self.span_seen.clamp_(min=batch.flatten(1).amax(1).float() - self._low)


class FrameEncoder(nn.Module):
    """For large images. Taking the mean frame away leaves what moves, however small it is."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part = part
        self.moments = RunningMoments(part.width)
        self.layers = _convolutions(part, [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)])  # DQN's.

    def forward(self, batch: Tensor) -> Tensor:
        moments, span = self.moments, self._part.span
        spread = torch.where(moments.count > 0, moments.variance.mean(1).sqrt(), span)
        scale = 1 / (_FRAME_SPREADS * spread).clamp(min=_LEAST_FRAME_SPREAD * span).view(-1, 1, 1)
        features = []
        for some in batch.split(_FRAMES_IN_CACHE, dim=1) if batch.is_cpu else [batch]:
            images = _pixels_first(self._part, some)
            images.flatten(2).sub_(moments.mean.unsqueeze(1)).mul_(scale).clamp_(-5, 5)
            features.append(_convolve(self.layers, images))
        return torch.cat(features, dim=1)

    def update_statistics(self, batch: Tensor) -> None:
        sample = batch[:, :: -(-batch.shape[1] // _FRAMES_SAMPLED) | 1]  # Odd, to reach every copy.
        self.moments.update(_pixels_first(self._part, sample).flatten(2))


def image_encoder(part: Part) -> nn.Module:
    return FrameEncoder(part) if min(_sides(part)) >= _LARGE_IMAGE_SIDE else BoardEncoder(part)


def _convolutions(part: Part, shapes: Sequence[tuple[int, int, int, int]]) -> nn.Sequential:
    layers, channels = nn.Sequential(), part.width // math.prod(_sides(part))
    for index, (width, kernel, stride, padding) in enumerate(shapes):
        # Checkpoints number them 0, 2, 4.
        layers.add_module(str(2 * index), Convolution(channels, width, kernel, stride, padding))
        channels = width
    return layers


def _pixels_first(part: Part, batch: Tensor) -> Tensor:
    """Return new floats with the channels last, the layout that convolves fastest."""
    images = as_images(part, batch)
    if images.stride(2) != 1:  # Stacking moves bytes faster than a transposing copy does.
        return torch.stack(images.unbind(2), -1).float()
    return images.movedim(2, -1).contiguous().to(torch.float32, copy=True)


def _convolve(layers: nn.Sequential, images: Tensor) -> Tensor:
    maps = layers(list(images.movedim(-1, 2)))
    features = [own.movedim(1, -1).flatten(1) for own in maps]
    return features[0].unsqueeze(0) if len(features) == 1 else torch.stack(features)

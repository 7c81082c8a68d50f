"""Convolutional encoders."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.config.environment import Part
from kinlore.learn.networks.layers import Convolution
from kinlore.learn.networks.normalise import RunningMoments, RunningRange

_LARGE_IMAGE_SIDE = 48
_FRAME_SPREADS = 2  # Standard deviations to one unit of input.
_LEAST_FRAME_SPREAD = 0.02  # Of the range of values.
_CLIP = 5
_FRAMES_SAMPLED = 64
_FRAMES_IN_CACHE = 64  # A whole minibatch's maps would not fit in a CPU's.


def _sides(part: Part) -> tuple[int, ...]:
    return part.shape[-3:-1] if part.channels_last else part.shape[-2:]


def _channels(part: Part) -> int:
    return part.width // math.prod(_sides(part))


def as_images(part: Part, batch: Tensor) -> Tensor:
    """Return [agents, batch, channels, height, width]. Stacked frames become channels."""
    batch = batch.movedim(-1, -3) if part.channels_last else batch
    return batch.reshape(*batch.shape[:2], -1, *_sides(part))


def float_type(part: Part) -> torch.dtype:
    """Return the smallest that holds the part's values until they are scaled."""
    return torch.float32 if np.can_cast(part.kept_as or "float32", "float32") else torch.float64


class ImageEncoder(nn.Module, ABC):
    def __init__(self, part: Part, shapes: Sequence[tuple[int, int, int, int]]) -> None:
        super().__init__()
        self._part = part
        self.layers = _convolutions(part, shapes)

    @abstractmethod
    def update_statistics(self, batch: Tensor) -> None: ...

    def _encode(self, batch: Tensor, origins: Tensor, scales: Tensor) -> Tensor:
        """`origins` and `scales` are [agents, pixels and channels], or broadcast to that."""
        origins, scales = (each.to(float_type(self._part))[:, None] for each in (origins, scales))
        scales = scales.clamp(max=torch.finfo(scales.dtype).max)  # For a channel that is constant.
        images = _pixels_first(self._part, batch)
        images.flatten(2).sub_(origins).mul_(scales).clamp_(-_CLIP, _CLIP)
        return _convolve(self.layers, images.float())

    def _for_each_pixel(self, by_channel: Tensor) -> Tensor:
        return by_channel.repeat(1, math.prod(_sides(self._part)))


def _board_layers(part: Part) -> list[tuple[int, int, int, int]]:
    return [(16, 3, 1 if max(_sides(part)) <= 12 else 2, 1), (32, 3, 2, 1)]


class BoardEncoder(ImageEncoder):
    """For small images. Each channel goes from 0 to 1 over the values that it has had."""

    def __init__(self, part: Part) -> None:
        super().__init__(part, _board_layers(part))
        self.range = RunningRange(_channels(part))

    def forward(self, batch: Tensor) -> Tensor:
        return self._encode(
            batch, *map(self._for_each_pixel, (self.range.low, 1 / self.range.spans()))
        )

    def update_statistics(self, batch: Tensor) -> None:
        self.range.update(_signed(as_images(self._part, batch)))


class BoundedBoardEncoder(ImageEncoder):
    """What agents of formats 1 and 2 have: its zero is the space's lower bound."""

    span_seen: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__(part, _board_layers(part))
        self._low = min(part.low)
        self.register_buffer("span_seen", torch.zeros(1))

    def forward(self, batch: Tensor) -> Tensor:
        span = torch.where(self.span_seen > 0, self.span_seen, self._part.span)
        images = _pixels_first(self._part, batch).sub_(self._low).div_(span.view(-1, 1, 1, 1, 1))
        return _convolve(self.layers, images)

    def update_statistics(self, batch: Tensor) -> None:
        self.span_seen.clamp_(min=batch.flatten(1).amax(1).float() - self._low)


class FrameEncoder(ImageEncoder):
    """For large images. Taking the mean frame away leaves what moves, however small it is."""

    def __init__(self, part: Part) -> None:
        super().__init__(part, [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)])  # DQN's.
        self.moments = RunningMoments(part.width, scale_free=part.scale_free)
        self.range = RunningRange(_channels(part)) if part.scale_free else None

    def forward(self, batch: Tensor) -> Tensor:
        in_pieces = batch.is_cpu and not torch.compiler.is_exporting()
        pieces, scales = batch.split(_FRAMES_IN_CACHE, 1) if in_pieces else [batch], self._scales()
        return torch.cat([self._encode(some, self.moments.mean, scales) for some in pieces], dim=1)

    def update_statistics(self, batch: Tensor) -> None:
        sample = batch[:, :: -(-batch.shape[1] // _FRAMES_SAMPLED) | 1]  # Odd, to reach every copy.
        self.moments.update(_pixels_first(self._part, sample).flatten(2))
        if self.range is not None:
            self.range.update(_signed(as_images(self._part, batch)))

    def _scales(self) -> Tensor:
        moments = self.moments
        if self.range is None:
            span = self._part.span
            spread = torch.where(moments.count > 0, moments.variance.mean(1).sqrt(), span)
            return 1 / (_FRAME_SPREADS * spread).clamp(min=_LEAST_FRAME_SPREAD * span).view(-1, 1)
        spans = self.range.spans()
        spreads = moments.variance.unflatten(1, (-1, spans.shape[1])).mean(1).sqrt()
        units = (_FRAME_SPREADS * spreads).clamp(min=_LEAST_FRAME_SPREAD * spans)
        return self._for_each_pixel(1 / units)


def image_encoder(part: Part) -> nn.Module:
    if min(_sides(part)) >= _LARGE_IMAGE_SIDE:
        return FrameEncoder(part)
    return BoardEncoder(part) if part.scale_free else BoundedBoardEncoder(part)


def _signed(images: Tensor) -> Tensor:
    """PyTorch cannot compare unsigned numbers of more than a byte."""
    is_wide = images.dtype in (torch.uint16, torch.uint32, torch.uint64)
    return images.double() if is_wide else images


def _convolutions(part: Part, shapes: Sequence[tuple[int, int, int, int]]) -> nn.Sequential:
    layers, channels = nn.Sequential(), _channels(part)
    for index, (width, kernel, stride, padding) in enumerate(shapes):
        # Checkpoints number them 0, 2, 4.
        layers.add_module(str(2 * index), Convolution(channels, width, kernel, stride, padding))
        channels = width
    return layers


def _pixels_first(part: Part, batch: Tensor) -> Tensor:
    """Return new floats with the channels last, the layout that convolves fastest."""
    images = as_images(part, batch)
    if images.stride(2) != 1:  # Stacking moves bytes faster than a transposing copy does.
        return torch.stack(images.unbind(2), -1).to(float_type(part))
    return images.movedim(2, -1).contiguous().to(float_type(part), copy=True)


def _convolve(layers: nn.Sequential, images: Tensor) -> Tensor:
    maps = layers(list(images.movedim(-1, 2)))
    features = [own.movedim(1, -1).flatten(1) for own in maps]
    return features[0].unsqueeze(0) if len(features) == 1 else torch.stack(features)

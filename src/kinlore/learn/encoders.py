"""Turn each part of an observation into a flat row of features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from kinlore.base.errors import InputError
from kinlore.config.environment import Part, Source
from kinlore.envs.imports import import_callable, user_code
from kinlore.learn.normalise import RunningMoments

_SQUARE_WIDTH = 8
_KINDS, _COLOURS, _STATES = 11, 6, 4
_LARGE_IMAGE_SIDE = 48


def initialise(layer: nn.Linear | nn.Conv2d, gain: float = math.sqrt(2)) -> Any:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def _channels_last(part: Part) -> bool:
    return len(part.shape) > 2 and part.shape[-1] < part.shape[-3]


def _sides(part: Part) -> tuple[int, ...]:
    return part.shape[-3:-1] if _channels_last(part) else part.shape[-2:]


def as_images(part: Part, batch: Tensor) -> Tensor:
    """Return [batch, channels, height, width]. Stacked frames become channels."""
    batch = batch.movedim(-1, -3) if _channels_last(part) else batch
    return batch.reshape(len(batch), -1, *_sides(part))


class VectorEncoder(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self.moments = RunningMoments(part.width)

    def forward(self, batch: Tensor) -> Tensor:
        return self.moments(batch.reshape(len(batch), -1))

    def update_statistics(self, batch: Tensor) -> None:
        self.moments.update(batch.reshape(len(batch), -1))


class DiscreteEncoder(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        choices = part.choices()
        self._width = sum(choices)
        self._offsets = torch.tensor(np.cumsum([0, *choices[:-1]]) - part.bounds()[0]).long()

    def forward(self, batch: Tensor) -> Tensor:
        columns = batch.reshape(len(batch), -1) + self._offsets
        return torch.zeros(len(batch), self._width).scatter_(1, columns, 1.0)


class GridEncoder(nn.Module):
    """A learned embedding of each MiniGrid square."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.objects = nn.Parameter(torch.randn(_KINDS, 1, _STATES, _SQUARE_WIDTH))
        # Colours start at zero, so a red door is first of all a door.
        self.colours = nn.Parameter(torch.zeros(_KINDS, _COLOURS, 1, _SQUARE_WIDTH))

    def forward(self, batch: Tensor) -> Tensor:
        kind, colour, state = batch.reshape(-1, 3).int().unbind(1)
        table = (self.objects + self.colours).reshape(-1, _SQUARE_WIDTH)
        looks = ((kind * _COLOURS + colour) * _STATES + state).clamp(max=len(table) - 1)
        return _Lookup.apply(table, looks).reshape(len(batch), -1)


class _Lookup(torch.autograd.Function):
    """`table[indices]`, whose stock backward pass is slow for many short rows."""

    @staticmethod
    def forward(context: Any, table: Tensor, indices: Tensor) -> Tensor:
        context.indices, context.rows = indices, len(table)
        return functional.embedding(indices, table)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        columns = gradient.new_zeros(gradient.shape[1], context.rows)
        indices = context.indices.long().expand(gradient.shape[1], -1)
        return columns.scatter_add_(1, indices, gradient.T).T, None


class ImageEncoder(nn.Module):
    span_seen: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        self._part, sides = part, _sides(part)
        self._low, self._span = min(part.low), max(part.high) - min(part.low) or 1.0
        # Many boards are declared as 0 to 255 but hold only a few small codes.
        self.register_buffer("span_seen", torch.zeros(()))
        channels = part.width // math.prod(sides)
        if min(sides) >= _LARGE_IMAGE_SIDE:
            layers = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]  # As in the DQN paper.
        else:
            layers = [(16, 3, 1 if max(sides) <= 12 else 2, 1), (32, 3, 2, 1)]
        self.layers = nn.Sequential()
        for width, kernel, stride, padding in layers:
            self.layers.append(initialise(nn.Conv2d(channels, width, kernel, stride, padding)))
            self.layers.append(nn.ReLU(inplace=True))
            channels = width

    def forward(self, batch: Tensor) -> Tensor:
        batch = as_images(self._part, batch)
        images = batch.contiguous(memory_format=torch.channels_last).to(torch.float32, copy=True)
        images.sub_(self._low).div_(float(self.span_seen) or self._span)
        return self.layers(images).permute(0, 2, 3, 1).flatten(1)

    def update_statistics(self, batch: Tensor) -> None:
        self.span_seen.clamp_(min=float(batch.max()) - self._low)


class BuiltInEncoder(nn.Module):
    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__()
        kinds = {
            "vector": VectorEncoder,
            "discrete": DiscreteEncoder,
            "grid": GridEncoder,
            "image": ImageEncoder,
            "text": nn.Identity,
        }
        self.parts = nn.ModuleList(kinds[part.kind](part) for part in parts)

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        features = [encode(batch) for encode, batch in zip(self.parts, observations, strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def update_statistics(self, observations: Sequence[Tensor]) -> None:
        for encoder, batch in zip(self.parts, observations, strict=True):
            if isinstance(encoder, VectorEncoder | ImageEncoder):
                encoder.update_statistics(batch)


class UserEncoder(nn.Module):
    """The user's module, given observations in the structure of their space."""

    def __init__(self, parts: Sequence[Part], name: str, source: Source) -> None:
        super().__init__()
        self._parts, self._name = parts, name
        build = import_callable(name, source)
        space = _nest(parts, [_space(part) for part in parts], spaces.Dict, spaces.Tuple)
        with user_code(f"Building the encoder {name}(observation_space)"):
            self.module = build(space)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"The encoder {name} is not a torch.nn.Module.")

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        pairs = zip(self._parts, observations, strict=True)
        leaves = [batch if part.kind == "discrete" else batch.float() for part, batch in pairs]
        shapes = ", ".join(str(list(leaf.shape)) for leaf in leaves)
        with user_code(f"Given observations of shape {shapes}, the encoder {self._name}"):
            features = self.module(_nest(self._parts, leaves, dict, tuple))
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        if isinstance(found, str) or len(found) != 2 or found[0] != len(leaves[0]):
            raise InputError(
                f"The encoder {self._name} must return features of shape [batch, width]. "
                f"For observations of shape {shapes} it returned {found}."
            )
        return features.float()

    def update_statistics(self, observations: Sequence[Tensor]) -> None:
        """Scaling is the user's own affair."""


def _space(part: Part) -> spaces.Space[Any]:
    low, high = (bound.reshape(part.shape) for bound in part.bounds())
    if part.space == "Discrete":
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    if part.space == "MultiDiscrete":
        return spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
    if part.space == "MultiBinary":
        return spaces.MultiBinary(part.shape[0] if len(part.shape) == 1 else part.shape)
    dtype = np.dtype(part.dtype)
    return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype.type)


def _nest(parts: Sequence[Part], leaves: Sequence[Any], as_dict: Any, as_tuple: Any) -> Any:
    def build(entries: list[tuple[tuple[str | int, ...], Any]]) -> Any:
        if not entries[0][0]:
            return entries[0][1]
        keys = list(dict.fromkeys(path[0] for path, _ in entries))
        children = [
            build([(path[1:], leaf) for path, leaf in entries if path[0] == k]) for k in keys
        ]
        if keys == list(range(len(keys))):
            return as_tuple(children)
        return as_dict(list(zip(keys, children, strict=True)))

    return build([(part.path, leaf) for part, leaf in zip(parts, leaves, strict=True)])

"""Turn each part of an observation into a flat row of features."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from kinlore.base.errors import InputError
from kinlore.config.environment import Part, Source
from kinlore.envs.imports import import_callable, user_code
from kinlore.learn.images import BoardEncoder, FrameEncoder, image_encoder
from kinlore.learn.normalise import RunningMoments

_SQUARE_WIDTH = 8
_KINDS, _COLOURS, _STATES = 11, 6, 4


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


class BuiltInEncoder(nn.Module):
    def __init__(self, parts: Sequence[Part]) -> None:
        super().__init__()
        kinds: dict[str, Callable[[Part], nn.Module]] = {
            "vector": VectorEncoder,
            "discrete": DiscreteEncoder,
            "grid": GridEncoder,
            "image": image_encoder,
            "text": nn.Identity,
        }
        self.parts = nn.ModuleList(kinds[part.kind](part) for part in parts)

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        features = [encode(batch) for encode, batch in zip(self.parts, observations, strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, dim=1)

    def update_statistics(self, observations: Sequence[Tensor]) -> None:
        for encoder, batch in zip(self.parts, observations, strict=True):
            if isinstance(encoder, VectorEncoder | BoardEncoder | FrameEncoder):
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

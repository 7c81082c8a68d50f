"""Turn each part of an observation into flat rows of features: [agents, batch, width]."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from kinlore.base.errors import InputError
from kinlore.config.environment import Part, Source
from kinlore.envs.codec import allocate
from kinlore.envs.imports import import_callable, user_code
from kinlore.envs.spaces import leaf_space, nest
from kinlore.learn.constants import COLOURS, KINDS, LOOKS, SQUARE_WIDTH, STATES
from kinlore.learn.networks.cnn import ImageEncoder, image_encoder
from kinlore.learn.networks.layers import as_rows
from kinlore.learn.networks.normalise import RunningMoments


def examples(parts: Sequence[Part]) -> list[Tensor]:
    """Return a few legal observations for one agent, to learn the width of features from."""
    batches = allocate(parts, 3)
    for part, batch in zip(parts, batches, strict=True):
        batch[:] = np.clip(0, *part.bounds()).reshape(part.shape)
    return [torch.from_numpy(batch[None]) for batch in batches]


class VectorEncoder(nn.Module):
    def __init__(self, part: Part) -> None:
        super().__init__()
        self.moments = RunningMoments(part.width, scale_free=part.scale_free)

    def forward(self, batch: Tensor) -> Tensor:
        return self.moments.forward(as_rows(batch))

    def update_statistics(self, batch: Tensor) -> None:
        self.moments.update(as_rows(batch))


class DiscreteEncoder(nn.Module):
    offsets: Tensor

    def __init__(self, part: Part) -> None:
        super().__init__()
        choices = part.choices()
        self._width = sum(choices)
        offsets = torch.tensor(np.cumsum([0, *choices[:-1]]) - part.bounds()[0]).long()
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, batch: Tensor) -> Tensor:
        zeros = batch.new_zeros(*batch.shape[:2], self._width, dtype=torch.float32)
        return zeros.scatter_(2, as_rows(batch) + self.offsets, 1.0)


class GridEncoder(nn.Module):
    """A learned embedding of each MiniGrid square."""

    def __init__(self, part: Part) -> None:
        super().__init__()
        self.objects = nn.Parameter(torch.randn(1, KINDS, 1, STATES, SQUARE_WIDTH))
        # Colours start at zero, so a red door is first of all a door.
        self.colours = nn.Parameter(torch.zeros(1, KINDS, COLOURS, 1, SQUARE_WIDTH))

    def forward(self, batch: Tensor) -> Tensor:
        agents, size = batch.shape[:2]
        kind, colour, state = batch.reshape(agents, size, -1, 3).unbind(3)
        looks = state.long().add_(colour, alpha=STATES).add_(kind, alpha=COLOURS * STATES)
        tables = (self.objects + self.colours).view(-1, SQUARE_WIDTH)
        look_up = _Lookup.apply if tables.requires_grad else _look_up
        return look_up(tables, looks.clamp_(max=LOOKS - 1))


def _look_up(tables: Tensor, looks: Tensor) -> Tensor:
    if len(looks) > 1:  # The agents' tables lie end to end.
        looks = looks + torch.arange(0, len(tables), LOOKS, device=looks.device).view(-1, 1, 1)
    return tables.index_select(0, looks.flatten()).view(*looks.shape[:2], -1)


class _Lookup(torch.autograd.Function):
    """`_look_up`, whose stock backward pass is slow for many short rows."""

    @staticmethod
    def forward(context: Any, tables: Tensor, looks: Tensor) -> Tensor:
        context.looks = looks
        return _look_up(tables, looks)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # The first layer's gradient has the batch as its last axis, and is read in that order.
        pieces = gradient.mT.unflatten(1, (-1, SQUARE_WIDTH))
        looks = context.looks.mT.contiguous().unsqueeze(2).expand_as(pieces)
        sums = gradient.new_zeros(*pieces.shape[:3], LOOKS)
        return sums.scatter_add_(3, looks, pieces).sum(1).mT.flatten(0, 1), None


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
        self._scale_free = all(part.scale_free for part in parts)

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.parts, observations, strict=True)
        features = [encoder.forward(batch) for encoder, batch in pairs]
        return features[0] if len(features) == 1 else torch.cat(features, dim=2)

    def update_statistics(self, observations: Sequence[Tensor]) -> None:
        for encoder, batch in zip(self.parts, observations, strict=True):
            if isinstance(encoder, VectorEncoder | ImageEncoder):
                encoder.update_statistics(batch)

    def lacks_statistics(self) -> bool:
        """Whether an agent has seen nothing yet, and so cannot scale what it sees."""
        counts = [buffer for name, buffer in self.named_buffers() if name.endswith(".count")]
        return self._scale_free and any(not count.all() for count in counts)


class UserEncoder(nn.Module):
    """The user's module, for one agent, given observations in the structure of their space."""

    def __init__(self, parts: Sequence[Part], name: str, source: Source) -> None:
        super().__init__()
        self._parts, self._name = parts, name
        build = import_callable(name, source)
        space = nest(parts, [leaf_space(part) for part in parts], spaces.Dict, spaces.Tuple)
        with user_code(f"Building the encoder {name}(observation_space)"):
            self.module = build(space)
        if not isinstance(self.module, nn.Module):
            raise InputError(f"The encoder {name} is not a torch.nn.Module.")

    def forward(self, observations: Sequence[Tensor]) -> Tensor:
        pairs = zip(self._parts, [batch[0] for batch in observations], strict=True)
        leaves = [batch if part.kind == "discrete" else batch.float() for part, batch in pairs]
        shapes = ", ".join(str(list(leaf.shape)) for leaf in leaves)
        with user_code(f"Given observations of shape {shapes}, the encoder {self._name}"):
            features = self.module(nest(self._parts, leaves))
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        if isinstance(found, str) or len(found) != 2 or found[0] != len(leaves[0]):
            raise InputError(
                f"The encoder {self._name} must return features of shape [batch, width]. "
                f"For observations of shape {shapes} it returned {found}."
            )
        return features.float()[None]

    def update_statistics(self, observations: Sequence[Tensor]) -> None:
        """Scaling is the user's own affair."""

    def lacks_statistics(self) -> bool:
        return False

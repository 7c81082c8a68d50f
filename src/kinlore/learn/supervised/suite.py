"""The 30 models of `kinlore bench`, and their data. Any change here needs a new VERSION."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from kinlore.learn.supervised.data import Pair

VERSION = 1
BATCH_SIZE, LR = 64, 2e-3
_SIDE, _CLASSES = 16, 10
_NOISE = 2.0


def make_data(quick: bool) -> tuple[Pair, Pair, int]:
    """Return noisy, shifted pictures of ten patterns, to train and to test on, and the epochs."""
    rng = np.random.default_rng(VERSION)
    patterns = rng.standard_normal((_CLASSES, _SIDE // 2, _SIDE // 2)).repeat(2, 1).repeat(2, 2)

    def draw(count: int) -> Pair:
        classes, shifts = rng.integers(_CLASSES, size=count), rng.integers(-2, 3, (count, 2))
        pictures = np.stack(
            [np.roll(patterns[c], s, (0, 1)) for c, s in zip(classes, shifts, strict=True)]
        )
        return (pictures + _NOISE * rng.standard_normal(pictures.shape)).astype(np.float32), classes

    return (draw(512), draw(128), 1) if quick else (draw(8192), draw(1024), 6)


class _Recurrent(nn.Module):
    """Reads a picture row by row."""

    def __init__(self, kind: type[nn.GRU | nn.LSTM], width: int) -> None:
        super().__init__()
        self.rows, self.head = kind(_SIDE, width, batch_first=True), nn.Linear(width, _CLASSES)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.head(self.rows(pictures)[0][:, -1])


def _linear(*widths: int, activation: type[nn.Module] = nn.Identity) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten()]
    for before, after in itertools.pairwise((_SIDE**2, *widths, _CLASSES)):
        layers += [nn.Linear(before, after), activation()]
    return nn.Sequential(*layers[:-1])


def _convolutional(*channels: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Unflatten(1, (1, _SIDE))]
    for before, after in itertools.pairwise((1, *channels)):
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    width = channels[-1] * (_SIDE >> len(channels)) ** 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(width, _CLASSES))


def _attention(width: int, depth: int) -> nn.Module:
    blocks = [
        nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True) for _ in range(depth)
    ]
    return nn.Sequential(
        nn.Linear(_SIDE, width), *blocks, nn.Flatten(), nn.Linear(_SIDE * width, _CLASSES)
    )


def make_models() -> dict[str, nn.Module]:
    def named(kind: str, numbers: tuple[int, ...]) -> str:
        return "-".join([kind, *map(str, numbers)])

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(VERSION)
        models = {named("linear", w): _linear(*w) for w in [(), (4,), (12,), (64, 32)]}
        for widths in [(32,), (128,), (512,), (128, 128), (256, 256), (512, 256, 128), (768, 768)]:
            models[named("mlp", widths)] = _linear(*widths, activation=nn.ReLU)
        for channels in [(4,), (16,), (8, 16), (16, 32), (24, 48), (8, 16, 32), (16, 32, 64)]:
            models[named("conv", channels)] = _convolutional(*channels)
        models |= {f"gru-{width}": _Recurrent(nn.GRU, width) for width in (16, 48, 96)}
        models |= {f"lstm-{width}": _Recurrent(nn.LSTM, width) for width in (24, 64, 128)}
        for shape in [(16, 1), (32, 1), (64, 1), (24, 2), (48, 2), (32, 3)]:
            models[named("attention", shape)] = _attention(*shape)
    return models

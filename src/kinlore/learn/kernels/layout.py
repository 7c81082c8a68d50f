"""Where the kernels keep each weight and each unit of a network."""

import functools
import math

import numpy as np

from kinlore.base.native.records import ABSENT
from kinlore.base.seeds import stream
from kinlore.base.tensors import Array
from kinlore.config.environment import Part
from kinlore.config.settings import Settings
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import allocate
from kinlore.learn.constants import (
    COLOURS,
    HIDDEN_GAIN,
    KINDS,
    LOOKS,
    POLICY_GAIN,
    SQUARE_WIDTH,
    STATES,
    VALUE_GAINS,
)
from kinlore.learn.kernels import records
from kinlore.learn.kernels.records import BOTH, CHUNK, POLICY, VALUE, Input, Layer, Looks, Net

_KINDS = {"text": records.TEXT, "discrete": records.DISCRETE, "grid": records.GRID}


class Layout:
    def __init__(self, recipe: EnvRecipe) -> None:
        self._shape, space = recipe.settings.learner.network, recipe.facts.action
        # For each of PyTorch's parameters, in its order: where each element is in the flat weights.
        self.places: dict[str, Array] = {}
        self.size = self._rows = 0
        self._is_square: list[bool] = []  # For each of the first layer's features.
        self._embeddings: list[int] = []  # Where those of each square begin.
        self._inputs = [self._input(index, part) for index, part in enumerate(recipe.facts.parts)]
        self._choices = np.array([] if space.continuous else space.choices(), np.int64)
        self._action_width, self._has_masks = space.width, bool(recipe.facts.masks)

        shared = self._shape.shared
        hidden = self._tower("hidden", BOTH if shared else POLICY)
        value_hidden = hidden if shared else self._tower("value_hidden", VALUE)
        self._log_std = self._name("head.log_std", space.width) if space.continuous else -1
        self.policy_width = int(self._choices.sum()) or space.width
        self._policy = self._layer("policy", hidden, self.policy_width, POLICY, records.LINEAR)
        self._value = self._layer("value", value_hidden, 1, VALUE, records.LINEAR)
        # Going backward, the policy's side comes first, and the value's adds to what they share.
        self._layers = [*value_hidden, self._value, *([] if shared else hidden), self._policy]
        self.flat = np.concatenate([places.ravel() for places in self.places.values()])

    def net(self) -> Net:
        """Return a network with working memory, but no weights or statistics."""
        activations, slopes, deltas = aligned(3, (self._rows + 3) * records.STRIDE)
        return Net(
            ABSENT, self._inputs, len(self._inputs), self._layers, len(self._layers),
            self._policy.target, self.policy_width, self._value.target, self._action_width,
            self._choices, self._has_masks, self._log_std, np.zeros(CHUNK, np.int64),
            activations, slopes, deltas, self._looks(),
        )  # fmt: skip

    def _looks(self) -> Looks:
        widest, squares = max(layer.padded_outputs for layer in self._layers), len(self._embeddings)
        entries = squares * (CHUNK + 1)
        return Looks(
            squares,
            embeddings=np.array(self._embeddings, np.int64),
            count=np.zeros(1, np.int64),
            keys=np.zeros(entries, np.int32),
            entry_of_key=np.zeros(squares * LOOKS, np.int32),
            listed=np.zeros(entries, np.int32),
            bounds=np.zeros(CHUNK + 1, np.int64),
            by_entry=aligned(entries + 1, widest),
            by_column=aligned(CHUNK, widest),
        )

    def _input(self, index: int, part: Part) -> Input:
        rows, offsets = part.width, ABSENT
        if part.kind == "discrete":
            choices = part.choices()
            rows = sum(choices)
            offsets = (np.cumsum([0, *choices[:-1]]) - part.bounds()[0]).astype(np.int64)
        elif part.kind == "grid":
            rows, name = 0, f"encoder.parts.{index}"
            embedding = self._name(f"{name}.objects", KINDS, 1, STATES, SQUARE_WIDTH)
            self._name(f"{name}.colours", KINDS, COLOURS, 1, SQUARE_WIDTH)
            self._embeddings += [embedding] * (part.width // 3)
            self._is_square += [True] * (part.width // 3 * SQUARE_WIDTH)
        self._is_square += [False] * rows
        is_single = allocate([part], 0)[0].dtype == np.float32
        kind = _KINDS.get(part.kind, records.FLOATS if is_single else records.DOUBLES)
        return Input(kind, part.width, self._new_rows(rows), rows, ABSENT, ABSENT, offsets)

    def _tower(self, name: str, serves: int) -> list[Layer]:
        layers, activation = list[Layer](), records.ACTIVATIONS.index(self._shape.activation)
        for depth, width in enumerate(self._shape.hidden):
            layers.append(self._layer(f"{name}.{2 * depth}", layers, width, serves, activation))
        return layers

    def _layer(
        self, name: str, below: list[Layer], outputs: int, serves: int, activation: int
    ) -> Layer:
        is_square = np.zeros(below[-1].outputs, bool) if below else np.array(self._is_square)
        squares, inputs = int(is_square.sum()), int((~is_square).sum())
        padded = _whole_vectors(outputs) if squares else 0
        self.size = _whole_vectors(self.size) if squares else self.size
        grid_weights, weights = self.size, self.size + squares * padded
        places = self.places[f"{name}.weight"] = np.empty((outputs, len(is_square)), np.int64)
        if squares:
            places[:, is_square] = self._reserve(squares, padded).T[:outputs]
        places[:, ~is_square] = self._reserve(outputs, inputs)
        self._name(f"{name}.bias", outputs)
        return Layer(
            weights, inputs, outputs, below[-1].target if below else 0, self._new_rows(outputs),
            activation, serves, bool(below), serves == VALUE and self._shape.shared,
            grid_weights, padded,
        )  # fmt: skip

    def _name(self, name: str, *shape: int) -> int:
        self.places[name] = self._reserve(*shape)
        return self.size - math.prod(shape)

    def _reserve(self, *shape: int) -> Array:
        first, self.size = self.size, self.size + math.prod(shape)
        return np.arange(first, self.size).reshape(shape)

    def _new_rows(self, count: int) -> int:
        self._rows += count
        return self._rows - count


def first_weights(settings: Settings, layout: Layout) -> Array:
    """Return them end to end, in the order of PyTorch's path and from its distributions."""
    shapes, learner = tuple((n, own.shape) for n, own in layout.places.items()), settings.learner
    return _drawn(settings.seed, shapes, learner.scale_rewards, learner.log_std)


@functools.lru_cache(maxsize=1)  # Each unit of a study asks for the same.
def _drawn(
    seed: int, shapes: tuple[tuple[str, tuple[int, ...]], ...], scales_rewards: bool, log_std: float
) -> Array:
    rng, pieces = stream(seed, "first weights"), []
    gains = {"policy": POLICY_GAIN, "value": VALUE_GAINS[scales_rewards]}
    for name, shape in shapes:
        layer, _, kind = name.rpartition(".")
        if kind == "weight":
            pieces.append(gains.get(layer, HIDDEN_GAIN) * orthogonal(rng, *shape))
        elif kind == "objects":
            pieces.append(rng.standard_normal(shape))
        else:
            pieces.append(np.full(shape, log_std if kind == "log_std" else 0))
    return np.concatenate(pieces, axis=None, dtype=np.float32)


def orthogonal(rng: np.random.Generator, rows: int, columns: int) -> Array:
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(r.diagonal())
    return q if rows >= columns else q.T


def aligned(rows: int, width: int) -> Array:
    """Return zeros, with each row widened to whole vectors and starting a cache line."""
    width = _whole_vectors(width)
    spare = np.zeros(rows * width + records.MOST_LANES, np.float32)
    first = -spare.ctypes.data % 64 // spare.itemsize
    return spare[first : first + rows * width].reshape(rows, width)


def _whole_vectors(count: int) -> int:
    return count + -count % records.MOST_LANES

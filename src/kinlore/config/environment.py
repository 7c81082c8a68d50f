"""Plain descriptions of an environment: how to make it, and what it turned out to be."""

import math
from typing import Any, Literal

import numpy as np

from kinlore.base.tensors import Array
from kinlore.config.record import Record


class Leaf(Record):
    """A Gymnasium space that holds no other. Bounds are inclusive; one value serves for all."""

    space: Literal["Box", "Discrete", "MultiDiscrete", "MultiBinary", "Text"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def continuous(self) -> bool:
        return self.space == "Box"

    @property
    def span(self) -> float:
        return max(self.high) - min(self.low) or 1.0

    def bounds(self) -> tuple[Array, Array]:
        """Return the lowest and highest value of each element, flat."""
        return np.resize(self.low, self.width), np.resize(self.high, self.width)

    def choices(self) -> list[int]:
        """Return how many values each element of a discrete space can take."""
        low, high = self.bounds()
        return [int(count) for count in high - low + 1]


class Part(Leaf):
    """One leaf of an observation, found by following `path` through Dicts and Tuples."""

    path: tuple[str | int, ...]
    kind: Literal["vector", "discrete", "image", "grid", "text"]

    @property
    def label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


class EnvFacts(Record):
    """What a look at the environment showed. Networks and defaults follow from it."""

    parts: tuple[Part, ...]
    action: Leaf
    masks: Literal["method", "info"] | None = None
    minigrid: bool = False
    twin: bool = False
    atari: bool = False  # Whether kinlore drives the emulator itself.
    episode_limit: int | None = None
    version: str = ""

    def fits(self, other: "EnvFacts") -> bool:
        """Whether a network for this environment can play the other."""

        def inputs(facts: EnvFacts) -> list[Any]:
            return [p if p.kind == "discrete" else (p.path, p.shape, p.kind) for p in facts.parts]

        return inputs(self) == inputs(other) and self.action == other.action

    def has(self, kind: str) -> bool:
        return any(part.kind == kind for part in self.parts)


class Registration(Record):
    """A `gymnasium.register` call that the caller's process made, and a slot must repeat."""

    entry_point: str
    kwargs: dict[str, Any]
    max_episode_steps: int | None


class Source(Record):
    """Where the user's own code is."""

    folders: tuple[str, ...] = ()
    cwd: str | None = None  # The folder that its relative paths start from.
    registration: Registration | None = None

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
    # The type of kinlore's arrays, which holds what the environment really gives. Agents of
    # formats 1 and 2 have none, and keep the scaling that they learned with.
    kept_as: str | None = None

    @property
    def scale_free(self) -> bool:
        """Whether it is scaled by the values seen alone, whatever their units and bounds."""
        return self.kept_as is not None

    @property
    def channels_last(self) -> bool:
        return len(self.shape) > 2 and self.shape[-1] < self.shape[-3]

    def declared(self) -> "Part":
        """Return it as agents of formats 1 and 2 know it. They took no unbounded picture."""
        kind = "vector" if self.kind == "image" and math.isinf(self.span) else self.kind
        return self.model_copy(update={"kept_as": None, "kind": kind})

    @property
    def label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


class Trial(Record):
    """What a few random steps showed. It holds no timing, so a study's defaults repeat."""

    steps: int
    # Shaped rewards follow the state. Those for survival are paid for each step until a fall.
    rewards: Literal["shaped", "survival", "sparse"]
    hides_state: bool  # Whether rewards depend on something that is neither observed nor chance.
    scores_goals: bool  # Whether it has `compute_reward`, which hindsight needs.
    calls_per_step: int  # Of functions, from Python: a measure of cost that needs no clock.

    @property
    def dense(self) -> bool:
        return self.rewards != "sparse"


class EnvFacts(Record):
    """What a look at the environment showed. Networks and defaults follow from it."""

    parts: tuple[Part, ...]
    action: Leaf
    masks: Literal["method", "info", "observation"] | None = None
    minigrid: bool = False
    twin: bool = False
    vector: Literal["together", "apart"] | None = None  # How a vector environment's copies step.
    atari: bool = False  # Whether kinlore drives the emulator itself.
    has_fire: bool = False  # Whether an Atari game's action 1 is FIRE.
    episode_limit: int | None = None
    limit_can_rise: bool = False  # In workspaces before format 4, max_episode_steps only lowers it.
    new_copies: bool = False  # Whether each episode needs a new instance, to replay.
    version: str = ""
    problem_count: int | None = None  # How many seeds, from 0, it declares as its problems.
    trial: Trial | None = None  # Without one, a study gets the general defaults.

    def fits(self, other: "EnvFacts") -> bool:
        """Whether a network for this environment can play the other."""

        def inputs(facts: EnvFacts) -> list[Any]:
            parts = map(Part.declared, facts.parts)
            return [p if p.kind == "discrete" else (p.path, p.shape, p.kind) for p in parts]

        return inputs(self) == inputs(other) and self.action == other.action

    def has_spaces_of(self, stored: "EnvFacts") -> bool:
        """Whether the environment still has the spaces and masks that a study began with."""
        own, theirs = ([part.declared() for part in facts.parts] for facts in (self, stored))
        # A study that took the observation's mask for just an input goes on that way.
        unread = self.masks == "observation" and stored.masks is None
        return (own, self.action) == (theirs, stored.action) and (
            unread or self.masks == stored.masks
        )

    def for_network_of(self, other: "EnvFacts") -> "EnvFacts":
        """Return these facts for a study that starts from the other's agent."""
        if all(part.scale_free for part in other.parts):
            return self
        return self.model_copy(update={"parts": tuple(map(Part.declared, self.parts))})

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

"""What every kind of unit has: a task, a result, and rules for both."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import ConfigDict, Field, StringConstraints

from kinlore.base.errors import brief
from kinlore.base.sizes import MB
from kinlore.base.tensors import Array, unpack
from kinlore.config.environment import EnvFacts
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.corpus.discovery import Discovery, checked_from_arrays, pack_discoveries

if TYPE_CHECKING:
    from kinlore.units.conf import UnitConf


Hash = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
FileName = Annotated[str, StringConstraints(pattern="^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$")]
Files = dict[str, bytes]

DISCOVERIES_FILE, FRONTIER_FILE = "discoveries.safetensors", "frontier.safetensors"
PYTHON_BYTES, PYTORCH_BYTES = 120 * MB, 330 * MB
OLDEST_CAPABILITY = 5.0
_WEIGHT_COPIES = 12  # Gradients, moments and checkpoints.
_SCOUT_NAME = re.compile(r"g[0-9]{1,7}-scout-[0-9]{1,5}")


class Needs(Record):
    """What a host must have free for a unit. Amounts are bytes."""

    memory: int = 0
    disk: int = 0
    gpu_memory: int = 0  # 0: it does without a GPU.
    compute_capability: float = 0.0


class Manifest(Record):
    """A result, which is written last. A unit without one is not done, whatever its exit code."""

    model_config = ConfigDict(extra="ignore")  # Before unit format 3, each had every kind's fields.

    kind: str
    env_steps: int = 0
    replay_steps: int = 0
    eval_steps: int = 0
    episodes_cut: int = 0
    seconds: float = 0.0
    phases: dict[str, float] = Field(default_factory=dict)  # They add up to `seconds`.
    files: dict[FileName, Hash] = Field(default_factory=dict)
    device: str | None = None
    device_remark: str | None = None  # Why a GPU was left alone.


class Task(Record):
    """A subclass is a kind of unit."""

    kind: str
    result: ClassVar[type[Manifest]]
    label: ClassVar[str]
    needs_torch: ClassVar[bool] = False
    shareable: ClassVar[bool] = False  # With untrusted hosts. It must then have `validated`.
    fails_study: ClassVar[bool] = True  # If it cannot be done.

    @classmethod
    def runner(cls) -> str:
        kind = cls.model_fields["kind"].default
        return f"kinlore.units.runners.{kind}:run_{kind}"

    @classmethod
    def uses_torch(cls, settings: Settings, facts: EnvFacts) -> bool:
        return cls.needs_torch

    @classmethod
    def needs(cls, settings: Settings, facts: EnvFacts, network_bytes: int) -> Needs:
        """Estimate them, before any unit of the kind has been seen."""
        if cls.uses_torch(settings, facts):
            return Needs(memory=PYTORCH_BYTES + weight_bytes(settings, network_bytes), disk=8 * MB)
        return Needs(memory=PYTHON_BYTES, disk=8 * MB)

    def inputs(self) -> list[str]:
        raise NotImplementedError

    def cores(self, conf: "UnitConf") -> int:
        return 1

    def is_complete(self, conf: "UnitConf", result: Any) -> bool:
        raise NotImplementedError

    def check(self, files: Mapping[str, dict[str, Array]], read: Callable[[str], bytes]) -> None:
        """Raise WorkError if what a trusted slot made is of no use."""

    def validated(
        self, conf: "UnitConf", result: Any, files: Files, inputs: Files
    ) -> tuple[Manifest, Files]:
        """Return what is safe to keep of an untrusted result, or raise ValueError."""
        raise NotImplementedError

    def most_bytes(self, conf: "UnitConf", network_bytes: int) -> int:
        """Return a size that all of an honest result's files together stay under."""
        return 64 * MB

    def credit(self, settings: Settings, steps: int, network_bytes: int) -> float:
        return steps / 1000


def weight_bytes(settings: Settings, network_bytes: int) -> int:
    agents = min(settings.population.group_size, settings.population.size)
    return agents * network_bytes * _WEIGHT_COPIES


def checkpoint_file(agent: str) -> str:
    return f"{agent}.safetensors"


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def checked_claims(
    conf: "UnitConf", data: bytes, is_assigned: Callable[[int], bool], most: int, steps: int
) -> bytes:
    arrays, header = unpack(data)
    longest = conf.settings.max_episode_steps
    count = len(arrays["seeds"])
    require(0 < count <= most, f"it claims {count:,} discoveries, and may claim {most:,}")
    claims = checked_from_arrays(arrays, conf.facts.action, longest)
    # One may have begun before the unit did.
    require(np.sum(arrays["lengths"]) <= steps + 2 * longest, "its discoveries outlast its steps")
    for claim in claims:
        require(is_assigned(claim.seed), f"its unit did not assign the seed {brief(claim.seed)}")
    names = [
        name if isinstance(name, str) and _SCOUT_NAME.fullmatch(name) else None
        for name in header["grew_from"]
    ]
    pairs = zip(claims, names, strict=True)
    return pack_discoveries([Discovery(c.seed, c.actions, c.total, None, n) for c, n in pairs])

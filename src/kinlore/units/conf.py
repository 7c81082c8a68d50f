"""A unit's `conf.yaml`."""

from kinlore.config.environment import EnvFacts, Source
from kinlore.config.fingerprint import Fingerprint
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.units.kinds import AnyTask
from kinlore.units.kinds.base import Needs

UNIT_FORMAT = 3


class UnitConf(Record):
    format: int = UNIT_FORMAT
    study: str
    generation: int
    # For `learn`, steps lived, summed over its agents. For `scout`, the most that it may take.
    # For `fit`, the samples that it sees.
    start_env_steps: int = 0
    target_env_steps: int = 0
    replays: bool = False  # Whether the environment has shown that it replays from a seed.
    seeds: tuple[int, int] | None = None  # The range that an untrusted host's episodes start from.
    task: AnyTask
    settings: Settings
    source: Source
    facts: EnvFacts
    # These come last, since they alone may change from one attempt to the next.
    needs: Needs = Needs()
    fingerprint: Fingerprint | None = None  # What the host's copy of the environment must match.

    @property
    def assigned_seeds(self) -> range | None:
        return range(*self.seeds) if self.seeds else None

    @property
    def steps(self) -> int:
        return self.target_env_steps - self.start_env_steps

    @property
    def cores(self) -> int:
        return self.task.cores(self)

"""What every runner is given."""

from dataclasses import dataclass, field

from kinlore.corpus.trail import Trail
from kinlore.envs.batch import EnvRecipe
from kinlore.units.conf import UnitConf
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder


@dataclass(frozen=True, slots=True)
class Job:
    folder: UnitFolder
    conf: UnitConf
    control: Control
    cores: int = 1
    model: bytes | None = None  # A `fit` unit's, which travels in memory.
    trail: Trail = field(default_factory=Trail)  # A scout's, which an audit watches.

    @property
    def recipe(self) -> EnvRecipe:
        conf, control = self.conf, self.control
        return EnvRecipe(
            conf.settings, conf.source, conf.facts, conf.replays, control.pulse, control.watch
        )

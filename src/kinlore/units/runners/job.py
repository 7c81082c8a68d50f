"""What every runner is given."""

from dataclasses import dataclass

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

    @property
    def recipe(self) -> EnvRecipe:
        conf, control = self.conf, self.control
        return EnvRecipe(
            conf.settings, conf.source, conf.facts, conf.replays, control.pulse, control.watch
        )

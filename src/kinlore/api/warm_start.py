"""`--from`: check that an exported agent can found a study, and take its network's settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kinlore.api.agent_file import SavedAgent, from_file
from kinlore.base.errors import InputError, brief
from kinlore.base.files import content_hash
from kinlore.base.tensors import pack, prefixed
from kinlore.config.environment import EnvFacts
from kinlore.config.keys import flatten
from kinlore.config.resolve import check
from kinlore.coordinator.dispatch.submission import Start

# The weights mean something only with these.
_INHERITED = ("learner.network.", "learner.novelty.enabled", "learner.scale_rewards")
_ENCODER = "learner.network.encoder"


@dataclass(frozen=True, slots=True)
class WarmStart:
    path: Path
    saved: SavedAgent

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return `given` with the agent's network, refusing what contradicts that."""
        own, asked = (flatten(s.plain()) for s in (self.saved.header.settings, check(given)))
        inherited = {key: value for key, value in own.items() if key.startswith(_INHERITED)}
        if own[_ENCODER] and _ENCODER not in given:
            raise InputError(
                f"The agent {self.path} has an encoder of its own, and importing it runs its code. "
                f"If you trust it, set {_ENCODER} to {brief(own[_ENCODER])}."
            )
        for key, value in inherited.items():
            if key in given and asked[key] != value:
                raise InputError(
                    f"The agent {self.path} has {key} = {brief(value)}, so a study that starts "
                    f"from it cannot have {brief(asked[key])}."
                )
        return inherited | given

    def start(self, facts: EnvFacts, env: str) -> Start:
        header = self.saved.header
        if not header.facts.fits(facts):
            raise InputError(
                f"The agent {self.path} was trained on {header.settings.env}, and its "
                f"observations or actions do not fit {env} as this study makes it."
            )
        weights = pack(prefixed("network", self.saved.network), {})
        return Start(weights=weights, blob=content_hash(weights), steps_lived=header.steps_lived)


def read_warm_start(path: Path) -> WarmStart:
    saved = from_file(path)
    if not all(np.isfinite(array).all() for array in saved.network.values()):
        raise InputError(f"The agent {path} holds NaN or infinity.")
    return WarmStart(path, saved)

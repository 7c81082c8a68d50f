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
from kinlore.corpus.edit.model import read_counts

# The weights mean something only with these.
_INHERITED = ("learner.network.", "learner.novelty.enabled", "learner.scale_rewards")
_ENCODER = "learner.network.encoder"


@dataclass(frozen=True, slots=True)
class WarmStart:
    path: Path
    saved: SavedAgent

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return `given` with the agent's network, refusing what contradicts that."""
        if self.saved.header.settings.designs != check(given).designs:
            raise InputError(
                f"{self.path} comes from a study whose objective is "
                f"{self.saved.header.settings.objective}, so only such a study can start from it."
            )
        if self.saved.header.settings.designs:
            return given
        own, asked = (flatten(s.plain()) for s in (self.saved.header.settings, check(given)))
        inherited = {key: value for key, value in own.items() if key.startswith(_INHERITED)}
        by_sac = self.saved.header.settings.learner.traits.off_policy
        if by_sac or check(given).learner.traits.off_policy:  # Its networks are not PPO's.
            inherited |= {key: own[key] for key in ("learner.algorithm", "learner.sac.critics")}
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
        # A model of proposals only guides draws, so any problems with its actions can use it.
        is_model = header.settings.designs and header.facts.action.space == facts.action.space
        if not (is_model or header.facts.fits(facts)):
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
    if saved.header.settings.designs:
        try:
            read_counts(saved.network)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"The model of proposals in {path} is damaged.") from None
    return WarmStart(path, saved)

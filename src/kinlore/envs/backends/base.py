"""What a back end says of itself."""

from typing import Any, Protocol

from kinlore.config.environment import EnvFacts
from kinlore.envs.batch import BatchEnv, EnvRecipe


class Backend(Protocol):
    proves: bool = True  # Whether discoveries may be found and verified in it.
    exact_snapshots: bool = True  # Whether going back to one repeats what a replay gives.

    def refine(self, env: Any, facts: EnvFacts) -> EnvFacts | None:
        """Return facts by which `serves` will know this environment, or None for another's."""

    def serves(self, facts: EnvFacts) -> bool: ...

    def open(self, recipe: EnvRecipe, size: int) -> BatchEnv: ...

"""The user's own policy function: find it, and have a slot play it."""

import base64
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinlore.api.locate import folder_with
from kinlore.base.errors import InputError, brief
from kinlore.corpus.discovery import Discovery, unpack_discoveries
from kinlore.envs.batch import EnvRecipe
from kinlore.worker.standalone import Prober

_NAME = re.compile(r"(?:(?P<file>.+\.py)|(?P<module>[\w.]+)):(?P<function>\w+)")


def names_a_policy(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


@dataclass(frozen=True, slots=True)
class UserPolicy:
    name: str  # module:function
    folders: tuple[str, ...]  # Where it is, unless it is beside the study's environment.

    def score(self, prober: Prober, recipe: EnvRecipe, seeds: range) -> list[dict[str, float]]:
        return self._ask(prober, recipe, seeds, None)["measures"]

    def record(
        self, prober: Prober, recipe: EnvRecipe, seeds: range, most_steps: int
    ) -> list[Discovery]:
        played = self._ask(prober, recipe, seeds, most_steps)["played"]
        return unpack_discoveries(base64.b64decode(played))

    def _ask(self, prober: Prober, recipe: EnvRecipe, seeds: range, most_steps: int | None) -> Any:
        asked = {"seeds": [seeds.start, seeds.stop], "most_steps": most_steps}
        return prober.ask("baseline", recipe, policy=self.name, folders=self.folders, **asked)


def find_policy(text: str) -> UserPolicy:
    """Nothing is imported here, since that would run the user's code in this process."""
    if not (parts := _NAME.fullmatch(text.strip())):
        raise InputError(
            f"A policy is written module:function, not {brief(text)}. For the function act in "
            "the file my_policy.py, write my_policy:act."
        )
    if parts["file"]:
        if not (file := Path(parts["file"])).is_file():
            raise InputError(f"There is no file {file}, which should hold the policy.")
        return UserPolicy(f"{file.stem}:{parts['function']}", (str(file.resolve().parent),))
    places = [str(Path(entry).resolve()) for entry in (".", *sys.path)]
    folder = folder_with(parts["module"], places)
    return UserPolicy(parts[0], (folder,) if folder else ())

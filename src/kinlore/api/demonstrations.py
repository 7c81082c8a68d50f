"""`--demonstrations`: replay a corpus file, or a policy's episodes, for a study to start with."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kinlore.api.baselines import UserPolicy, find_policy, names_a_policy
from kinlore.api.corpus_files import verify_file
from kinlore.api.standalone_units import standalone_unit
from kinlore.base.errors import InputError
from kinlore.base.files import content_hash
from kinlore.base.seeds import TRAINING, consecutive_seeds
from kinlore.corpus.discovery import Discovery, pack_discoveries, unpack_discoveries
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.standalone import as_recorded
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.kinds.verify import VerifyTask
from kinlore.worker.standalone import Prober

_POLICY_EPISODES, _MOST_POLICY_STEPS, _PLAYED_TWICE = 200, 100_000, 10


@dataclass(frozen=True, slots=True)
class Demonstrations:
    discoveries: tuple[Discovery, ...]
    digest: str  # The same for the same episodes, however their file is ordered or saved.
    warnings: tuple[str, ...]


def read_demonstrations(file: Path, recipe: EnvRecipe) -> Demonstrations:
    if not recipe.settings.corpus.enabled:
        raise InputError(
            "Demonstrations join the corpus, which plain_ppo or corpus.enabled has turned off."
        )
    if names_a_policy(str(file)) and not os.path.exists(file):  # noqa: PTH110 (never raises)
        return _of_policy(find_policy(str(file)), recipe)
    verdicts = verify_file(file, "demonstrations", recipe)
    proved, rejected = verdicts.proved, len(verdicts.reasons)
    if not proved:
        why = (
            f"Every {verdicts.entry} was rejected. {verdicts.first_rejection()}"
            if rejected
            else "It is empty."
        )
        raise InputError(f"{file} has no demonstration. {why}")
    warnings = []
    if rejected:
        warnings.append(
            f"{rejected:,} of the {rejected + len(proved):,} {verdicts.entry}s of {file} were "
            f"rejected. {verdicts.first_rejection()} 'kinlore corpus import' lists them all."
        )
    return Demonstrations(tuple(proved), _digest(proved), tuple(warnings))


def _of_policy(policy: UserPolicy, recipe: EnvRecipe) -> Demonstrations:
    """It plays the same episodes for any study, so that a group's seeds differ in nothing else."""
    seeds = consecutive_seeds(TRAINING, _POLICY_EPISODES, "demonstrations")
    with Prober() as slot:
        played = policy.record(slot, as_recorded(recipe), seeds, _MOST_POLICY_STEPS)
        claims = pack_discoveries(played)
        task = VerifyTask(claims=content_hash(claims), tighten="no")
        with standalone_unit("demonstrations", recipe, task, claims, slot) as folder:
            result: Any = folder.read_manifest()
            proved = unpack_discoveries(folder.read_output(DISCOVERIES_FILE, result))
        if objection := next(filter(None, result.objections), None):
            raise InputError(
                f"The episodes of {policy.name} do not replay from their seeds and actions: "
                f"{objection}. Either it changes the environment, or that is not repeatable."
            )
        again = policy.record(slot, as_recorded(recipe), seeds[:_PLAYED_TWICE], _MOST_POLICY_STEPS)
    # A study is named after its demonstrations, so the same command would never resume it.
    if _digest(again) != _digest(played[: len(again)]):
        raise InputError(
            f"{policy.name} plays the same episode differently each time, so a study of it could "
            "not be resumed. Draw from random, numpy.random or env.action_space, which are seeded "
            "for each episode, and keep any state in a class."
        )
    return Demonstrations(tuple(proved), _digest(proved), ())


def _digest(found: Sequence[Discovery]) -> str:
    episodes = {content_hash(d.seed.to_bytes(8, "little") + d.actions.tobytes()) for d in found}
    return content_hash("".join(sorted(episodes)).encode())

"""`--demonstrations`: replay a corpus file for a study to start with."""

from dataclasses import dataclass
from pathlib import Path

from kinlore.api.corpus_files import verify_file
from kinlore.base.errors import InputError
from kinlore.base.files import content_hash
from kinlore.corpus.discovery import Discovery
from kinlore.envs.batch import EnvRecipe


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
    verdicts = verify_file(file, "demonstrations", recipe)
    proved, rejected = verdicts.proved, len(verdicts.reasons)
    if not proved:
        why = (
            f"Every line was rejected. {verdicts.first_rejection()}" if rejected else "It is empty."
        )
        raise InputError(f"{file} has no demonstration. {why}")
    warnings = []
    if rejected:
        warnings.append(
            f"{rejected:,} of the {rejected + len(proved):,} lines of {file} were rejected. "
            f"{verdicts.first_rejection()} 'kinlore corpus import' lists them all."
        )
    episodes = {content_hash(d.seed.to_bytes(8, "little") + d.actions.tobytes()) for d in proved}
    digest = content_hash("".join(sorted(episodes)).encode())
    return Demonstrations(tuple(proved), digest, tuple(warnings))

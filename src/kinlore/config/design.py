"""Which problems a design study solves."""

from collections.abc import Sequence

from kinlore.base.errors import InputError
from kinlore.config.environment import EnvFacts
from kinlore.config.settings import MAX_PROBLEMS, EnvSettings, Settings

RNA_DESIGN = "kinlore/RNADesign-v0"


def problem_seeds(settings: Settings, facts: EnvFacts) -> Sequence[int]:
    wanted, declared = settings.problems or facts.problem_count or 1, facts.problem_count
    seeds = range(wanted) if isinstance(wanted, int) else list(dict.fromkeys(wanted))
    if len(seeds) > MAX_PROBLEMS:
        raise InputError(
            f"{settings.env} declares {len(seeds):,} problems, and a study takes up to "
            f"{MAX_PROBLEMS:,}. Choose some with the setting 'problems'."
        )
    if declared and max(seeds) >= declared:
        raise InputError(
            f"problems asks for the seed {max(seeds)}, but {settings.env} has {declared:,} "
            f"problems, with the seeds 0 to {declared - 1}."
        )
    return seeds


def has_inline_targets(settings: EnvSettings) -> bool:
    """A list of RNA targets names no file, so any host may be given it."""
    return settings.env == RNA_DESIGN and isinstance(settings.env_kwargs.get("targets", []), list)

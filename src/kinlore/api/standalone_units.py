"""Units that a command runs on its own, outside a study's generations."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from kinlore.api.agent_file import SavedAgent
from kinlore.base.errors import InputError
from kinlore.base.files import content_hash
from kinlore.base.seeds import EVALUATION, consecutive_seeds
from kinlore.config.keys import flatten
from kinlore.config.resolve import check
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.registry import without_twin
from kinlore.envs.standalone import as_published
from kinlore.population.statistics import score_interval
from kinlore.units.conf import UnitConf
from kinlore.units.folder import UnitFolder
from kinlore.units.kinds.base import Task
from kinlore.units.kinds.evaluate import EvaluateTask
from kinlore.worker.standalone import probe_alone, run_alone

_EVALUATION_SETTINGS = (
    "env_kwargs.",
    "max_episode_steps",
    "stall_seconds",
    "info_keys",
    "atari.sticky_actions",
    "atari.noop_frames",
)


@contextmanager
def standalone_unit(
    study: str, recipe: EnvRecipe, task: Task, only_input: bytes
) -> Iterator[UnitFolder]:
    """Run a unit in the real package, never the twin, and give its finished folder."""
    conf = UnitConf(
        study=study,
        generation=0,
        task=task,
        settings=recipe.settings,
        source=recipe.source,
        facts=without_twin(recipe).facts,
    )
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        folder = UnitFolder(Path(scratch, "unit"))
        folder.fill(conf, lambda _: only_input)
        run_alone(folder)
        yield folder


def evaluate(
    saved: SavedAgent,
    *,
    episodes: int,
    seed: int | None,
    deterministic: bool,
    changes: Mapping[str, Any],
) -> dict[str, Any]:
    """Score an agent on seeds `seed`, `seed + 1`, ...; by default, on seeds that it has not met."""
    header, checkpoint = saved.header, saved.to_bytes()
    if seed is None:
        seed = consecutive_seeds(EVALUATION, episodes, header.settings.seed, "evaluate").start
    recipe = as_published(header.recipe)
    recipe = _changed(recipe, changes) if changes else recipe
    task = EvaluateTask(
        agent=header.agent,
        checkpoint=content_hash(checkpoint),
        first_seed=seed,
        episodes=episodes,
        deterministic=deterministic,
    )
    with standalone_unit(header.study, recipe, task, checkpoint) as folder:
        manifest = folder.read_manifest()
    scores = {name: fmean(values) for name, values in manifest.episodes.items()}
    intervals = {name: score_interval(name, values) for name, values in manifest.episodes.items()}
    return {
        "study": header.study,
        "agent": header.agent,
        "env": recipe.settings.env,
        "episodes": episodes,
        "seed": seed,
        "deterministic": deterministic,
        "mean_return": scores["return"],
        "interval": intervals["return"],
        "success_rate": scores.get("success"),
        "scores": scores,
        "intervals": intervals,
        "episodes_cut": manifest.episodes_cut,
        "returns": manifest.episodes["return"],
    }


def _changed(recipe: EnvRecipe, changes: Mapping[str, Any]) -> EnvRecipe:
    for key in changes:
        if not key.startswith(_EVALUATION_SETTINGS):
            raise InputError(
                f"evaluate cannot change {key}. It takes env_kwargs.NAME, "
                f"{', '.join(_EVALUATION_SETTINGS[1:])}."
            )
    given = flatten(recipe.settings.plain()) | dict(changes)
    facts = probe_alone(check(given), recipe.source).facts
    if not recipe.facts.fits(facts):
        raise InputError(
            "Those env_kwargs change the environment's spaces, so the agent does not fit it."
        )
    if recipe.settings.max_episode_steps == recipe.facts.episode_limit and facts.episode_limit:
        given |= {"max_episode_steps": facts.episode_limit} | dict(changes)
    can_rise = recipe.facts.limit_can_rise or "max_episode_steps" in changes
    update = {"episode_limit": facts.episode_limit, "limit_can_rise": can_rise}
    return EnvRecipe(check(given), recipe.source, recipe.facts.model_copy(update=update))

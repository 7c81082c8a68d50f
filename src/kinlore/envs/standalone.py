"""The environment as `evaluate`, `watch` and an agent's `make_env` have it, outside a study."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from kinlore.config.atari import replay_kwargs, sticky_chance
from kinlore.config.environment import Source
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.imports import in_its_folder
from kinlore.envs.make import Env, make_env
from kinlore.envs.time_limit import chosen_limit


def as_published(recipe: EnvRecipe) -> EnvRecipe:
    """Play an Atari game by the rules of published scores. Any other recipe stays as it is.

    Those are whole games, with either ALE's own sticky actions or starting no-ops.
    """
    settings, facts = recipe.settings, recipe.facts
    if not facts.atari:
        return recipe
    atari = settings.atari.model_copy(update={"noop_frames": 0} if sticky_chance(settings) else {})
    limit = max(settings.max_episode_steps, facts.episode_limit or 0)
    return replace(
        recipe,
        settings=settings.model_copy(update={"atari": atari, "max_episode_steps": limit}),
        facts=facts.model_copy(update={"atari": False}),  # So it is stepped as an `AtariGame`.
    )


def as_recorded(recipe: EnvRecipe) -> EnvRecipe:
    """A discovery's actions are those that were executed, so none may be added or stick again."""
    settings = recipe.settings
    atari = settings.atari.model_copy(update={"noop_frames": 0, "fire_on_reset": False})
    update = {"env_kwargs": replay_kwargs(settings), "atari": atari}
    return replace(recipe, settings=settings.model_copy(update=update))


def make_standalone(recipe: EnvRecipe, render_mode: str | None = None) -> Env:
    """Make one copy that ends its episodes at `max_episode_steps` by itself."""
    source = recipe.source
    with in_its_folder(source):
        env = make_env(recipe.settings, source, render_mode, recipe.raised_limit)
    limit = chosen_limit(recipe.settings, recipe.facts)
    already = isinstance(env, TimeLimit) and env._max_episode_steps == limit
    env = TimeLimit(env, limit) if limit and not already else env
    return env if source.cwd in (None, str(Path.cwd())) else _InItsFolder(env, source)


class _InItsFolder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """For the caller's own process, which unlike a slot cannot stay in the study's folder."""

    def __init__(self, env: Env, source: Source) -> None:
        super().__init__(env)
        self._source = source

    def reset(self, **options: Any) -> Any:
        with in_its_folder(self._source):
            return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        with in_its_folder(self._source):
            return self.env.step(action)

    def render(self) -> Any:
        with in_its_folder(self._source):
            return self.env.render()

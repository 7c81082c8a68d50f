"""Play an agent or a discovery before a camera."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from kinlore.api.agent_file import SavedAgent
from kinlore.api.films import Gif, Video
from kinlore.base.errors import InputError
from kinlore.base.seeds import EVALUATION, consecutive_seeds
from kinlore.corpus.discovery import Discovery
from kinlore.envs.backends.gymnasium_batch import current_mask
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import to_env_action
from kinlore.envs.imports import user_code
from kinlore.envs.make import Env
from kinlore.envs.standalone import as_recorded, make_standalone

Policy = Callable[[Any, Any], Any]  # From an observation and a mask to an action, or None to stop.


@dataclass(frozen=True, slots=True)
class Recording:
    data: bytes
    returns: list[float]


def record(saved: SavedAgent, episodes: int, seed: int | None, *, video: bool) -> Recording:
    from kinlore.api.agent import Agent  # A discovery needs no PyTorch.

    agent, recipe = Agent(saved, allowed=None), saved.header.recipe
    if seed is None:
        seed = consecutive_seeds(EVALUATION, episodes, recipe.settings.seed, "watch").start

    def policy(episode_seed: int) -> Policy:
        agent.reset(episode_seed)
        return lambda observation, mask: agent.act(observation, mask=mask)

    return _record(
        recipe, lambda: agent.make_env("rgb_array"), range(seed, seed + episodes), policy, video
    )


def record_discovery(recipe: EnvRecipe, discovery: Discovery, *, video: bool) -> Recording:
    """Its actions are those that were executed, so none may stick again."""
    actions = iter(discovery.actions)

    def play(observation: Any, mask: Any) -> Any:
        action = next(actions, None)
        return None if action is None else to_env_action(recipe.facts.action, action)

    def make() -> Env:
        return make_standalone(as_recorded(recipe), "rgb_array")

    return _record(recipe, make, [discovery.seed], lambda _: play, video)


def _record(
    recipe: EnvRecipe,
    make: Callable[[], Env],
    seeds: Sequence[int],
    policy: Callable[[int], Policy],
    video: bool,
) -> Recording:
    # Frames are drawn in memory, so pygame needs neither a screen nor a sound card.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with user_code(f"Recording {recipe.settings.env}"), make() as env:
        if env.render_mode != "rgb_array":
            raise InputError(
                f"{recipe.settings.env} cannot draw itself. For watch, it must list 'rgb_array' in "
                "metadata['render_modes'], keep a render_mode argument, and return an image "
                "from render()."
            )
        fps = env.metadata.get("render_fps") or 10
        with closing(Video(fps) if video else Gif(fps, len(seeds))) as film:
            returns = [_episode(policy(seed), env, recipe, seed, film) for seed in seeds]
            recording = Recording(film.finish(), returns)
    return recording


def _episode(policy: Policy, env: Env, recipe: EnvRecipe, seed: int, film: Gif | Video) -> float:
    observation, info = env.reset(seed=seed)
    film.add(env.render())
    total = 0.0
    for step in range(1, recipe.settings.max_episode_steps + 1):
        if (action := policy(observation, current_mask(env, info, recipe.facts))) is None:
            break
        observation, reward, terminated, truncated, info = env.step(action)
        total += float(reward)
        if step % film.stride == 0 or terminated or truncated:
            film.add(env.render())
        if terminated or truncated:
            break
    film.end_episode()
    return total

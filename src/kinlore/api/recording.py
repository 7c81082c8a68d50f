"""Record an agent or a discovery as an animated GIF."""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from kinlore.api.agent_file import SavedAgent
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

_MOST_FRAMES = 600
_LONGEST_SIDE, _SHORTEST_SIDE = 480, 160
_END_PAUSE_MS = 800
_SHORTEST_FRAME_MS = 20  # Browsers slow a shorter one to 100 ms.


@dataclass(frozen=True, slots=True)
class Recording:
    gif: bytes
    returns: list[float]


def record(saved: SavedAgent, episodes: int, seed: int | None) -> Recording:
    from kinlore.api.agent import Agent  # A discovery needs no PyTorch.

    agent, recipe = Agent(saved, allowed=None), saved.header.recipe
    if seed is None:
        seed = consecutive_seeds(EVALUATION, episodes, recipe.settings.seed, "watch").start

    def policy(episode_seed: int) -> Policy:
        agent.reset(episode_seed)
        return lambda observation, mask: agent.act(observation, mask=mask)

    return _record(
        recipe, lambda: agent.make_env("rgb_array"), range(seed, seed + episodes), policy
    )


def record_discovery(recipe: EnvRecipe, discovery: Discovery) -> Recording:
    """Its actions are those that were executed, so none may stick again."""
    actions = iter(discovery.actions)

    def play(observation: Any, mask: Any) -> Any:
        action = next(actions, None)
        return None if action is None else to_env_action(recipe.facts.action, action)

    def make() -> Env:
        return make_standalone(as_recorded(recipe), "rgb_array")

    return _record(recipe, make, [discovery.seed], lambda _: play)


def _record(
    recipe: EnvRecipe,
    make: Callable[[], Env],
    seeds: Sequence[int],
    policy: Callable[[int], Policy],
) -> Recording:
    # Frames are drawn in memory, so pygame needs neither a screen nor a sound card.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    frames: list[Image.Image] = []
    delays, returns = [], []
    with user_code(f"Recording {recipe.settings.env}"), make() as env:
        if env.render_mode != "rgb_array":
            raise InputError(
                f"{recipe.settings.env} cannot draw itself. For watch, it must list 'rgb_array' in "
                "metadata['render_modes'], keep a render_mode argument, and return an image "
                "from render()."
            )
        delay_ms = max(1000 / (env.metadata.get("render_fps") or 10), _SHORTEST_FRAME_MS)
        for seed in seeds:
            shots, total = _episode_frames(
                policy(seed), env, recipe, seed, _MOST_FRAMES // len(seeds)
            )
            frames += shots
            delays += [delay_ms] * (len(shots) - 1) + [_END_PAUSE_MS]
            returns.append(total)
    gif = io.BytesIO()
    frames[0].save(gif, "GIF", save_all=True, append_images=frames[1:], duration=delays, loop=0)
    return Recording(gif.getvalue(), returns)


def _episode_frames(
    policy: Policy, env: Env, recipe: EnvRecipe, seed: int, most_frames: int
) -> tuple[list[Image.Image], float]:
    observation, info = env.reset(seed=seed)
    shots, stride, total = [_frame(env.render())], 1, 0.0
    for step in range(1, recipe.settings.max_episode_steps + 1):
        if (action := policy(observation, current_mask(env, info, recipe.facts))) is None:
            break
        observation, reward, terminated, truncated, info = env.step(action)
        total += float(reward)
        if step % stride == 0 or terminated or truncated:
            shots.append(_frame(env.render()))
        if terminated or truncated:
            break
        if len(shots) > most_frames:  # Speed a long episode up.
            shots, stride = shots[::2], stride * 2
    return shots, total


def _frame(pixels: Any) -> Image.Image:
    if np.ndim(pixels) not in (2, 3):
        raise InputError("For watch, the environment's render() must return an RGB image.")
    image = Image.fromarray(np.asarray(pixels).astype(np.uint8)).convert("RGB")
    if (zoom := _SHORTEST_SIDE // max(image.size)) > 1:
        image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image.quantize(method=Image.Quantize.FASTOCTREE)

"""A trained agent, for use in the caller's own program."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kinlore.api.agent_file import SavedAgent, from_file, from_workspace
from kinlore.base.errors import InputError
from kinlore.config import sharing, values
from kinlore.envs import codec
from kinlore.envs.actions import Actions
from kinlore.envs.imports import named_modules, split_name
from kinlore.envs.make import Env, own_registration
from kinlore.envs.standalone import as_published, make_standalone
from kinlore.learn.algorithms.trainer import trainer_class
from kinlore.learn.device import CPU
from kinlore.learn.networks.actor_critic import on_one_thread

_STOCK_WRAPPERS = ("gymnasium.wrappers", "minigrid.wrappers")


class Agent:
    """Made by `load_agent`."""

    def __init__(self, saved: SavedAgent, allowed: Collection[str] | None) -> None:
        self.name = saved.header.agent
        self.steps_lived = saved.header.steps_lived
        self._recipe, self._allowed = saved.header.recipe, allowed
        if encoder := self._recipe.settings.learner.network.encoder:
            self._permit([split_name(encoder)[0]])
        self._policy = trainer_class(self._recipe, CPU).policy(self._recipe, [saved.network])
        self._actions = Actions(self._recipe.facts.action)
        self._rng = np.random.default_rng()
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode. A seed makes the sampled actions repeatable."""
        self._memory = np.zeros((1, 1, self._recipe.settings.learner.network.memory), np.float32)
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, *, mask: Any = None, deterministic: bool = False) -> Any:
        """Take what the environment gave, and return what its `step` takes.

        The action is sampled, unless `deterministic`. It is never one that `mask` forbids, and an
        agent that learned with masks needs one.
        """
        facts, actions = self._recipe.facts, self._actions
        batch = codec.allocate(facts.parts, 1)
        if mask is not None and facts.action.continuous:
            raise InputError("A mask applies to discrete actions only.")
        if mask is None and facts.masks:
            mask = _mask_within(observation, facts.masks)
        try:
            codec.store(facts.parts, batch, 0, observation)
            codec.check_values(facts.parts, batch)
            masks = (
                None
                if mask is None
                else codec.read_mask(facts.action, actions.choices, mask)[None, None]
            )
        except ValueError as error:
            raise InputError(f"The agent cannot act: {error}.") from None
        rng = None if deterministic else self._rng
        with on_one_thread():
            chosen, self._memory = self._policy.act(
                [part[None] for part in batch], masks, self._memory, rng
            )
        return codec.to_env_action(facts.action, actions.to_executed(chosen[0])[0])

    def make_env(self, render_mode: str | None = None, **arguments: Any) -> Env:
        """Make the real environment that the agent was trained on, with its wrappers.

        `arguments` has the values that the agent's file left out, and may change the
        environment's others.
        """
        settings, source = self._recipe.settings, self._recipe.source
        source = source.model_copy(update={"registration": own_registration(settings.env, source)})
        modules = named_modules(settings, source)
        self._permit(module for module in modules if module not in _STOCK_WRAPPERS)
        given = {name: values.encode(value, name) for name, value in arguments.items()}
        needed = sharing.left_out(settings, source)
        if missing := [name for name in needed if name not in given]:
            raise InputError(
                f"The agent's file leaves out {', '.join(missing)}, which may be private. Give "
                f"your own: make_env({', '.join(map(_as_keyword, missing))})."
            )
        settings, source = sharing.filled(settings, source, given)
        others = {name: value for name, value in given.items() if name not in needed}
        settings = settings.model_copy(update={"env_kwargs": settings.env_kwargs | others})
        recipe = replace(self._recipe, settings=settings, source=source)
        return make_standalone(as_published(recipe), render_mode)

    def _permit(self, modules: Iterable[str]) -> None:
        if self._allowed is None:
            return
        if refused := [module for module in modules if module not in self._allowed]:
            raise InputError(
                f"This agent needs the module {', '.join(refused)}, and importing one runs its "
                f"code. If you trust it, pass allow={[*self._allowed, *refused]} to load_agent."
            )

    def __repr__(self) -> str:
        return (
            f"<Agent {self.name} for {self._recipe.settings.env}, {self.steps_lived:,} steps lived>"
        )


def _mask_within(observation: Any, masks: str) -> Any:
    if masks == "observation":
        return observation.get(codec.MASK_KEY) if isinstance(observation, Mapping) else None
    place = 'info["action_mask"]' if masks == "info" else 'env.get_wrapper_attr("action_masks")()'
    raise InputError(
        "This agent learned with action masks, and would play illegal actions without one. "
        f"Call act(observation, mask={place})."
    )


def _as_keyword(name: str) -> str:
    return f"{name}=..." if name.isidentifier() else f"**{{{name!r}: ...}}"


def load_agent(
    path: str | os.PathLike[str] = "runs", *, study: str | None = None, allow: Collection[str] = ()
) -> Agent:
    """Load a workspace's best agent, or an exported file.

    `study` picks among a workspace's studies; the default is the latest. A file imports no
    module unless `allow` names it.
    """
    path = Path(path)
    if path.is_dir():
        return Agent(from_workspace(path, study), allowed=None)
    saved, allowed = from_file(path), [allow] if isinstance(allow, str) else list(allow)
    if saved.header.settings.designs:
        raise InputError(f"{path} is a design study's model of proposals. Only --from can use it.")
    if allowed:  # As with `train`, modules are found in the current folder too.
        source = saved.header.source.model_copy(update={"folders": (str(Path.cwd()),)})
        saved = replace(saved, header=saved.header.model_copy(update={"source": source}))
    return Agent(saved, allowed)

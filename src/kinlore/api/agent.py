"""A trained agent, for use in the caller's own program."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kinlore.api.agent_file import SavedAgent, from_file, from_workspace
from kinlore.api.agent_inputs import input_names, read_inputs
from kinlore.base.errors import InputError, brief
from kinlore.base.tensors import Array
from kinlore.config import sharing, values
from kinlore.config.settings import Corpus
from kinlore.envs import codec, spaces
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
        self.observation_space = spaces.observation_space(self._recipe.facts.parts)
        self.action_space = spaces.leaf_space(self._recipe.facts.action)
        self._rng = np.random.default_rng()
        self._memory: Array | None = None  # [1, batch, width], once the batch's size is known.

    def reset(self, seed: int | None = None, *, rows: Any = None) -> None:
        """Call at the start of each episode. A seed makes the sampled actions repeatable.

        For a batch, `rows` flags or numbers the copies whose episodes start.
        """
        if rows is None:
            self._memory = None
        elif self._memory is not None and len(rows := np.atleast_1d(rows)):
            try:
                self._memory[0, rows] = 0
            except IndexError:
                raise InputError(
                    f"rows must flag or number some of the batch's {self._memory.shape[1]} "
                    f"copies, but is {brief(rows.tolist())}."
                ) from None
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, *, mask: Any = None, deterministic: bool = False) -> Any:
        """Take what an environment or a vector environment gave, and return what its `step` takes.

        The action is sampled, unless `deterministic`. It is never one that `mask` forbids, and an
        agent that learned with masks needs one.
        """
        space, given = self._recipe.facts.action, read_inputs(self._recipe.facts, observation, mask)
        size, width = len(given.parts[0]), self._recipe.settings.learner.network.memory
        if self._memory is None or not width:
            self._memory = np.zeros((1, size, width), np.float32)
        if self._memory.shape[1] != size:
            raise InputError(
                f"The agent remembers {self._memory.shape[1]} episodes, but got {size} "
                "observations. Call reset() before changing the size of the batch."
            )
        masks = None if given.masks is None else given.masks[None]
        rng = None if deterministic else self._rng
        with on_one_thread():
            chosen, self._memory = self._policy.act(
                [part[None] for part in given.parts], masks, self._memory, rng
            )
        executed = self._actions.to_executed(chosen[0])
        if given.is_batch:
            return executed.astype(space.dtype).reshape(size, *space.shape)
        return codec.to_env_action(space, executed[0])

    def onnx_inputs(self, observation: Any, *, mask: Any = None) -> dict[str, Array]:
        """Take what `act` takes, and return it as the agent's ONNX file does, but for `memory`."""
        facts = self._recipe.facts
        given = read_inputs(facts, observation, mask)
        inputs = dict(zip(input_names(facts.parts), given.parts, strict=True))
        return inputs | ({"mask": given.masks} if facts.masks and given.masks is not None else {})

    def make_env(self, render_mode: str | None = None, **arguments: Any) -> Env:
        """Make the real environment that the agent was trained on, with its wrappers.

        `arguments` has the values that the agent's file left out, and may change the
        environment's others.
        """
        settings, source = self._recipe.settings, self._recipe.source
        source = source.model_copy(update={"registration": own_registration(settings.env, source)})
        modules = named_modules(settings.model_copy(update={"corpus": Corpus()}), source)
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

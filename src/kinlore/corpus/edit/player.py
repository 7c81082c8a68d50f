"""Play lists of actions on one problem, in the real environment or through its hooks."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from kinlore.base.errors import KinloreError, WorkError, brief
from kinlore.base.tensors import Array
from kinlore.corpus.edit.model import key_of
from kinlore.corpus.edit.proposals import Action, Proposals
from kinlore.envs.backends.gymnasium_batch import current_mask
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import mask_in, read_mask
from kinlore.envs.imports import user_failure
from kinlore.envs.make import make_env

_MOST_CONTEXT_VALUES = 32
_FEWEST_TO_ORDER = 8  # Among so many choices, the last action says more than the step's number.


class OutOfSteps(Exception):
    pass


@dataclass(slots=True)
class Episode:
    actions: list[Action]
    total: float = 0.0
    info: dict[str, Any] = field(default_factory=dict)  # The last step's.
    contexts: list[int] = field(default_factory=list)  # For each step, what the model goes by.
    masks: list[Array | None] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)  # None are known of a list scored at once.

    @property
    def solved(self) -> bool:
        return bool(self.info.get("is_success"))

    @property
    def rank(self) -> tuple[bool, float]:
        return self.solved, self.total


class Player:
    def __init__(self, recipe: EnvRecipe, proposals: Proposals) -> None:
        self.recipe, self.proposals = recipe, proposals
        self.seed, self.steps_taken, self.scored = 0, 0, 0
        self.step_limit: float = math.inf
        self.env = self._make()
        parts = recipe.facts.parts
        # A few whole numbers repeat often enough to learn from. Other observations do not.
        is_whole = all(np.dtype(part.dtype).kind != "f" for part in parts)
        self._reads = is_whole and sum(part.width for part in parts) <= _MOST_CONTEXT_VALUES

    def hook(self, name: str) -> Callable[..., Any] | None:
        """A study's wrappers may change actions and rewards, so they hide the hooks under them."""
        if self.recipe.settings.wrappers:
            return getattr(self.env, name, None)
        return self.env.get_wrapper_attr(name) if self.env.has_wrapper_attr(name) else None

    def reset(self) -> tuple[Any, dict[str, Any]]:
        if self.recipe.facts.new_copies:
            self.close()
            self.env = self._make()
        with self.blaming("reset"):
            observation, info = self.env.reset(seed=self.seed)
        self.recipe.pulse()
        return observation, info

    def play(
        self, wanted: Sequence[Action], spares: Sequence[Action] = (), *, at_random: bool = False
    ) -> Episode:
        """Play to the episode's end. Masked and missing actions give way to spares, or new ones."""
        (observation, info), spare = self.reset(), list(spares)
        episode, proposals, recipe = Episode([]), self.proposals, self.recipe
        with self.blaming("step"):
            for step in range(recipe.settings.max_episode_steps):
                mask, context = self._mask(observation, info), self._context(observation, episode)
                action = wanted[step] if step < len(wanted) else None
                if action is None or not proposals.is_legal(action, mask):
                    usable = (each for each in spare if proposals.is_legal(each, mask))
                    if (other := next(usable, None)) is not None:
                        spare.remove(other)
                    elif at_random:
                        other = proposals.draw_evenly(mask)
                    elif action is None:
                        other = proposals.draw(context, mask, greedy=True)
                    else:
                        other = proposals.repair(action, context, mask)
                    spare += [] if action is None else [action]
                    action = other
                self.spend(1)
                observation, reward, terminated, truncated, info = self.env.step(
                    self._given(action)
                )
                episode.rewards.append(
                    reward if type(reward) is float else np.asarray(reward).item()
                )
                episode.actions.append(action)
                episode.contexts.append(context)
                episode.masks.append(mask)
                if terminated or truncated:
                    break
            episode.total, episode.info = self.finite(sum(episode.rewards)), dict(info)
        self.scored += 1
        return episode

    def has_layout_of(self, episode: Episode) -> bool:
        """Whether other actions meet the same masks, and do not end the episode sooner."""
        (observation, info), ended = self.reset(), False
        with self.blaming("step"):
            for step, known in enumerate(episode.masks, 1):
                mask = None if ended else self._mask(observation, info)
                if ended or (known is not None and np.any(mask != known)):
                    return False
                if step < len(episode.masks):  # The last step is usually the costly one.
                    self.spend(1)
                    action = self._given(self.proposals.draw(0, mask))
                    observation, _, terminated, truncated, info = self.env.step(action)
                    ended = terminated or truncated
        return True

    def spend(self, steps: int) -> None:
        if self.steps_taken + steps > self.step_limit:
            raise OutOfSteps
        self.steps_taken += steps
        self.recipe.pulse()

    def finite(self, total: Any) -> float:
        if not math.isfinite(total):
            raise WorkError(f"{self._place}, the return is {brief(total)}.", "env_error")
        return float(total)

    def as_array(self, actions: Sequence[Action]) -> Array:
        """Return [steps, width], as discoveries have them."""
        return np.array(actions, self.proposals.actions.dtype).reshape(len(actions), -1)

    def as_list(self, actions: Array) -> list[Action]:
        rows = actions.tolist()
        return [row[0] for row in rows] if self.proposals.is_scalar else list(map(tuple, rows))

    @contextlib.contextmanager
    def blaming(self, method: str) -> Iterator[None]:
        try:
            yield
        except (KinloreError, OutOfSteps):
            raise
        except (Exception, SystemExit) as error:
            raise user_failure(f"{self._place}, {method}", error) from error

    def close(self) -> None:
        with contextlib.suppress(Exception):  # It must not hide an error that led here.
            self.env.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _place(self) -> str:
        return f"In {self.recipe.settings.env} with seed {self.seed}"

    def _make(self) -> Any:
        return make_env(self.recipe.settings, self.recipe.source, limit=self.recipe.raised_limit)

    def _given(self, action: Action) -> Any:
        space = self.recipe.facts.action
        return action if type(action) is int else np.array(action, space.dtype).reshape(space.shape)

    def _mask(self, observation: Any, info: dict[str, Any]) -> Array | None:
        facts, choices = self.recipe.facts, self.proposals.actions.choices
        if facts.masks is None:
            return None
        given = mask_in(facts, observation)
        given = current_mask(self.env, info, facts) if given is None else given
        if isinstance(given, np.ndarray) and [*given.shape] == choices and given.any():
            return given.astype(bool)  # The usual case, at a fifth of the cost.
        return read_mask(facts.action, choices, given)

    def _context(self, observation: Any, episode: Episode) -> int:
        if self.proposals.actions.space.continuous:
            return 0
        if not self._reads:
            if max(self.proposals.actions.choices) < _FEWEST_TO_ORDER:
                return _key(self.seed, "step", len(episode.actions))
            return _key(self.seed, *episode.actions[-1:])
        paths = (part.path for part in self.recipe.facts.parts)
        values = (functools.reduce(operator.getitem, path, observation) for path in paths)
        return _key(*(np.asarray(value, "<i8").tobytes() for value in values))


_key = functools.lru_cache(maxsize=2**16)(key_of)

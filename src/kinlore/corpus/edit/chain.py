"""Where one chain of annealing stands, and how it judges a list: by steps, or through hooks."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.edit.edits import Edits
from kinlore.corpus.edit.player import Episode, Player
from kinlore.corpus.edit.proposals import Action

# First temperatures, as parts of a usual worsening, so that the reward's unit does not matter.
HEATS = (0.04, 0.1, 0.2, 0.3, 0.5)
_FRESH_STARTS = 0.2
_SWEEPS_TO_CATCH_UP = 50  # A sweep is one edit for each step of a list.
# Estimates between two scores, for each step of the list: at least, and if none may succeed.
_FEWEST_ESTIMATES, _MOST_ESTIMATES = 1.0, 8.0


class Chain:
    def __init__(self, player: Player, steps: int, pool: Sequence[Discovery]) -> None:
        self.player, self.proposals, self.rng = player, player.proposals, player.proposals.rng
        self.pool = [player.as_list(discovery.actions) for discovery in pool]
        self.edits = Edits(self.proposals, self.pool)
        self.heat = self.proposals.pick("heat", len(HEATS))
        self.best: Episode | None = None
        self.steps, self.value = steps, 0.0  # The value is the parent's, and may be an estimate.
        self.score = player.hook("score_actions")
        self.estimate = self.score and player.hook("estimate_actions")
        self._faults = player.hook("step_faults")
        self._scored_at = 0
        self._unscored: tuple[bool, float, list[Action]] | None = None  # The best estimated.

    @property
    def is_solved(self) -> bool:
        return bool(self.best and self.best.solved)

    @property
    def progress(self) -> float:
        return 1 - (self.player.step_limit - self.player.steps_taken) / self.steps

    def start(self) -> None:
        """Hosts must not all start from the best, unless their chains are too short to catch up."""
        player, rng, start = self.player, self.rng, []
        if self.pool:
            length = len(self.pool[0])
            sweeps = math.inf if self.estimate else self.steps / length**2
            depth = min(sweeps / _SWEEPS_TO_CATCH_UP, 1)
            if rng.random() >= _FRESH_STARTS * depth:
                start = self.pool[int(len(self.pool) * rng.random() ** (2 / max(depth, 0.1)))]
        episode = self.keep(player.play(start))
        if episode.solved:
            return
        self.edits.parent = episode
        self.take(episode, episode.total)
        if self.score and player.has_layout_of(episode):
            self._try_hooks(episode)
        else:
            self.score = self.estimate = None

    def _try_hooks(self, played: Episode) -> None:
        if self.estimate:
            self._estimated(played.actions)
        scored = self._scored(played.actions)
        if not math.isclose(scored.total, played.total, rel_tol=1e-6, abs_tol=1e-5):
            raise WorkError(
                f"In {self.player.recipe.settings.env} with seed {self.player.seed}, "
                f"score_actions gave {scored.total} for actions whose steps earn {played.total}.",
                "env_error",
            )
        self.take(played, self._estimated(played.actions)[1] if self.estimate else played.total)
        self._scored_at = self.player.steps_taken

    def fitted(self, actions: list[Action]) -> list[Action] | None:
        """Repair a list for a hook, which takes lists with the first episode's length and masks."""
        parent, proposals = self.edits.parent, self.proposals
        if len(actions) != len(parent.actions):
            return None
        if not self.edits.redrawn:
            for step, (new, old) in enumerate(zip(actions, parent.actions, strict=True)):
                if new != old and not proposals.is_legal(new, parent.masks[step]):
                    actions[step] = old
        return actions

    def judge(self, actions: list[Action]) -> tuple[Episode, float]:
        if self.estimate:
            may_succeed, value = self._estimated(actions)
            if self._unscored is None or (may_succeed, value) > self._unscored[:2]:
                self._unscored = may_succeed, value, actions
            return Episode(
                actions, value, {}, self.edits.parent.contexts, self.edits.parent.masks
            ), value
        if self.score:
            episode = self._scored(actions)
        else:
            kept = set(actions)
            spares = [action for action in self.edits.parent.actions if action not in kept]
            episode = self.keep(self.player.play(actions, spares))
            self.edits.may_end_anywhere |= len(episode.actions) != len(self.edits.parent.actions)
        return episode, episode.total

    def _estimated(self, actions: list[Action]) -> tuple[bool, float]:
        assert self.estimate
        self.player.spend(1)
        with self.player.blaming("estimate_actions"):
            value, may_succeed = self.estimate(self._given(actions))
            return bool(may_succeed), self.player.finite(value)

    def _scored(self, actions: list[Action]) -> Episode:
        assert self.score
        player, parent = self.player, self.edits.parent
        if player.steps_taken + len(actions) > player.step_limit:
            return self.keep(player.play(actions))  # It takes the steps that are left.
        player.spend(len(actions))
        player.scored += 1
        with player.blaming("score_actions"):
            total, info = self.score(self._given(actions))
            total, info = player.finite(total), dict(info)
        return self.keep(Episode(actions, total, info, parent.contexts, parent.masks))

    def score_if_due(self) -> None:
        player, length = self.player, len(self.edits.parent.actions)
        if self._unscored:
            may_succeed, _, actions = self._unscored
            wait = length * (_FEWEST_ESTIMATES if may_succeed else _MOST_ESTIMATES)
            is_last_chance = player.step_limit - player.steps_taken == length
            if player.steps_taken - self._scored_at >= wait or is_last_chance:
                self._rescore(actions)

    def _rescore(self, actions: list[Action]) -> None:
        """A score may teach the estimates something, so the parent's is made again."""
        if not self._scored(actions).solved:
            self._scored_at, self._unscored = self.player.steps_taken, None
            self.take(self.edits.parent, self._estimated(self.edits.parent.actions)[1])

    def take(self, episode: Episode, value: float) -> None:
        self.edits.parent, self.value = episode, value
        if self._faults:
            with self.player.blaming("step_faults"):
                faults = np.asarray(self._faults(), float)
                if faults.shape != (len(episode.actions),) or not faults.min() >= 0:
                    raise ValueError("it must give a number of at least 0 for each step")
            self.edits.faults = list(itertools.accumulate(faults.tolist())) if faults.any() else []

    def note_redrawn(self, steps: list[int], actions: list[Action], gain: float) -> None:
        parent = self.edits.parent
        for step in steps if gain else ():
            old, context = parent.actions[step], parent.contexts[step]
            self.proposals.note_action(old, actions[step], context, won=gain > 0)

    def keep(self, episode: Episode) -> Episode:
        if self.best is None or episode.rank > self.best.rank:
            self.best = episode
        return episode

    def _given(self, actions: list[Action]) -> Array:
        space = self.player.recipe.facts.action
        return np.array(actions, space.dtype).reshape(len(actions), *space.shape)

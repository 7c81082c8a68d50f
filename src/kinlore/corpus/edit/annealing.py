"""One chain of simulated annealing on one problem."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kinlore.base.errors import WorkError
from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.edit.edits import Edits
from kinlore.corpus.edit.player import Episode, OutOfSteps, Player
from kinlore.corpus.edit.proposals import Action

# First temperatures, as parts of a usual worsening, so that the reward's unit does not matter.
_HEATS = (0.04, 0.1, 0.2, 0.3, 0.5)
_COOLING = 0.25  # A chain ends at this part of its first temperature.
_SCALE_STEP = 1.03
_FRESH_STARTS = 0.2
_SWEEPS_TO_CATCH_UP = 50  # A sweep is one edit for each step of a list.
_MOST_IDLE_EDITS = 10  # Then it replays its list, so that steps run out where no edit is left.
# Estimates between two scores, for each step of the list: at least, and if none may succeed.
_FEWEST_ESTIMATES, _MOST_ESTIMATES = 1.0, 8.0


def anneal(player: Player, seed: int, steps: int, pool: Sequence[Discovery]) -> Episode | None:
    """Return the best episode that it played. `pool` has the problem's best discovery first."""
    player.seed, player.step_limit = seed, player.steps_taken + steps
    chain = _Chain(player, steps, pool)
    with contextlib.suppress(OutOfSteps):
        chain.run()
    if best := chain.best:
        won = best.solved or (bool(pool) and best.total > pool[0].total)
        player.proposals.note_pick("heat", chain.heat, won)
    return best


class _Chain:
    def __init__(self, player: Player, steps: int, pool: Sequence[Discovery]) -> None:
        self._player, self._proposals, self._rng = player, player.proposals, player.proposals.rng
        self._pool = [player.as_list(discovery.actions) for discovery in pool]
        self._edits = Edits(self._proposals, self._pool)
        self.heat = self._proposals.pick("heat", len(_HEATS))
        self.best: Episode | None = None
        self._score = player.hook("score_actions")
        self._estimate = self._score and player.hook("estimate_actions")
        self._faults = player.hook("step_faults")
        self._value = self._scale = 0.0
        self._steps, self._scored_at = steps, 0
        self._seen: dict[int, float] = {}  # The values of the lists that were tried, by hash.
        self._unscored: tuple[bool, float, list[Action]] | None = None  # The best estimated.

    def run(self) -> None:
        self._start()
        idle = 0
        while not (self.best and self.best.solved):
            kind = self._proposals.pick("edit", len(self._edits.kinds))
            gain = self._try(self._edits.apply(kind))
            # Beside a whole episode, an edit that was not played has cost nothing.
            if gain is not None or self._score:
                self._proposals.note_pick("edit", kind, won=bool(gain and gain > 0))
            idle = idle + 1 if gain is None else 0
            if idle >= _MOST_IDLE_EDITS:
                idle = 0
                self._take(*self._judge(self._edits.parent.actions))
            if self._estimate:
                self._score_if_due()

    def _try(self, edited: list[Action]) -> float | None:
        """Accept or reject an edit. Return its gain, or None if it was not worth any steps."""
        player, parent = self._player, self._edits.parent
        actions = self._fitted(edited) if self._score else edited
        if actions is None or actions == parent.actions:
            return None
        cooled = _COOLING ** (1 - (player.step_limit - player.steps_taken) / self._steps)
        least = self._scale * _HEATS[self.heat] * cooled * math.log(1 - self._rng.random())
        key = None if self._estimate else hash(tuple(actions))  # An estimate may have changed.
        if key is not None and self._seen.get(key, math.inf) - self._value < least:
            return None
        episode, value = self._judge(actions)
        if key is not None:
            self._seen[key] = value
        gain = value - self._value
        for step in self._edits.redrawn if gain else ():
            old, context = parent.actions[step], parent.contexts[step]
            self._proposals.note_action(old, actions[step], context, won=gain > 0)
        if gain < 0:  # The scale follows the lower third of the worsenings.
            change = _SCALE_STEP if -gain > self._scale else _SCALE_STEP**-2
            self._scale = (self._scale or -gain) * change
        if gain >= least:
            self._take(episode, value)
        return gain

    def _start(self) -> None:
        """Hosts must not all start from the best, unless their chains are too short to catch up."""
        player, rng, start = self._player, self._rng, []
        if self._pool:
            length = len(self._pool[0])
            sweeps = math.inf if self._estimate else self._steps / length**2
            depth = min(sweeps / _SWEEPS_TO_CATCH_UP, 1)
            if rng.random() >= _FRESH_STARTS * depth:
                start = self._pool[int(len(self._pool) * rng.random() ** (2 / max(depth, 0.1)))]
        episode = self._keep(player.play(start))
        if episode.solved:
            return
        self._edits.parent = episode
        self._take(episode, episode.total)
        if self._score and player.has_layout_of(episode):
            self._try_hooks(episode)
        else:
            self._score = self._estimate = None

    def _try_hooks(self, played: Episode) -> None:
        if self._estimate:
            self._estimated(played.actions)
        scored = self._scored(played.actions)
        if not math.isclose(scored.total, played.total, rel_tol=1e-6, abs_tol=1e-5):
            raise WorkError(
                f"In {self._player.recipe.settings.env} with seed {self._player.seed}, "
                f"score_actions gave {scored.total} for actions whose steps earn {played.total}.",
                "env_error",
            )
        self._take(played, self._estimated(played.actions)[1] if self._estimate else played.total)
        self._scored_at = self._player.steps_taken

    def _fitted(self, actions: list[Action]) -> list[Action] | None:
        """Repair a list for a hook, which takes lists with the first episode's length and masks."""
        parent, proposals = self._edits.parent, self._proposals
        if len(actions) != len(parent.actions):
            return None
        if not self._edits.redrawn:
            for step, (new, old) in enumerate(zip(actions, parent.actions, strict=True)):
                if new != old and not proposals.is_legal(new, parent.masks[step]):
                    actions[step] = old
        return actions

    def _judge(self, actions: list[Action]) -> tuple[Episode, float]:
        if self._estimate:
            may_succeed, value = self._estimated(actions)
            if self._unscored is None or (may_succeed, value) > self._unscored[:2]:
                self._unscored = may_succeed, value, actions
            return Episode(
                actions, value, {}, self._edits.parent.contexts, self._edits.parent.masks
            ), value
        if self._score:
            episode = self._scored(actions)
        else:
            kept = set(actions)
            spares = [action for action in self._edits.parent.actions if action not in kept]
            episode = self._keep(self._player.play(actions, spares))
        return episode, episode.total

    def _estimated(self, actions: list[Action]) -> tuple[bool, float]:
        assert self._estimate
        self._player.spend(1)
        with self._player.blaming("estimate_actions"):
            value, may_succeed = self._estimate(self._given(actions))
            return bool(may_succeed), self._player.finite(value)

    def _scored(self, actions: list[Action]) -> Episode:
        assert self._score
        player = self._player
        if player.steps_taken + len(actions) > player.step_limit:
            return self._keep(player.play(actions))  # It takes the steps that are left.
        player.spend(len(actions))
        player.scored += 1
        with player.blaming("score_actions"):
            total, info = self._score(self._given(actions))
            total, info = player.finite(total), dict(info)
        return self._keep(replace(self._edits.parent, actions=actions, total=total, info=info))

    def _score_if_due(self) -> None:
        player, length = self._player, len(self._edits.parent.actions)
        if self._unscored:
            may_succeed, _, actions = self._unscored
            wait = length * (_FEWEST_ESTIMATES if may_succeed else _MOST_ESTIMATES)
            is_last_chance = player.step_limit - player.steps_taken == length
            if player.steps_taken - self._scored_at >= wait or is_last_chance:
                self._rescore(actions)

    def _rescore(self, actions: list[Action]) -> None:
        """A score may teach the estimates something, so the parent's is made again."""
        if not self._scored(actions).solved:
            self._scored_at, self._unscored = self._player.steps_taken, None
            self._take(self._edits.parent, self._estimated(self._edits.parent.actions)[1])

    def _take(self, episode: Episode, value: float) -> None:
        self._edits.parent, self._value = episode, value
        if self._faults:
            with self._player.blaming("step_faults"):
                faults = np.asarray(self._faults(), float)
                if faults.shape != (len(episode.actions),) or not faults.min() >= 0:
                    raise ValueError("it must give a number of at least 0 for each step")
            self._edits.faults = list(itertools.accumulate(faults.tolist())) if faults.any() else []

    def _keep(self, episode: Episode) -> Episode:
        if self.best is None or episode.rank > self.best.rank:
            self.best = episode
        return episode

    def _given(self, actions: list[Action]) -> Array:
        space = self._player.recipe.facts.action
        return np.array(actions, space.dtype).reshape(len(actions), *space.shape)

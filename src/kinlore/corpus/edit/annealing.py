"""One chain of simulated annealing on one problem."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from kinlore.corpus.discovery import Discovery
from kinlore.corpus.edit import screened
from kinlore.corpus.edit.chain import HEATS, Chain
from kinlore.corpus.edit.player import Episode, OutOfSteps, Player
from kinlore.corpus.edit.proposals import Action

_COOLING = 0.25  # A chain ends at this part of its first temperature.
_SCALE_STEP = 1.03
_MOST_IDLE_EDITS = 10  # Then it replays its list, so that steps run out where no edit is left.


def anneal(player: Player, seed: int, steps: int, pool: Sequence[Discovery]) -> Episode | None:
    """Return the best episode that it played. `pool` has the problem's best discovery first."""
    player.seed, player.step_limit = seed, player.steps_taken + steps
    chain = Chain(player, steps, pool)
    with contextlib.suppress(OutOfSteps):
        chain.start()
        if not chain.is_solved:
            (screened.Screened(chain) if screened.suits(chain) else _Plain(chain)).run()
    if best := chain.best:
        won = best.solved or (bool(pool) and best.total > pool[0].total)
        player.proposals.note_pick("heat", chain.heat, won)
    return best


class _Plain:
    """It judges every edit."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._scale = chain, 0.0
        self._seen: dict[int, float] = {}  # The values of the lists that were tried, by hash.
        self._salvaged: list[Action] = []

    def run(self) -> None:
        chain, idle = self._chain, 0
        while not chain.is_solved:
            kind = chain.proposals.pick("edit", len(chain.edits.kinds))
            edited, self._salvaged = chain.edits.apply(kind), []
            gain = self._try(edited, chain.edits.redrawn)
            if self._salvaged and not chain.is_solved:
                gain = max(gain or 0, self._try(self._salvaged, []) or 0)
            # Beside a whole episode, an edit that was not played has cost nothing.
            if gain is not None or chain.score:
                chain.proposals.note_pick("edit", kind, won=bool(gain and gain > 0))
            idle = idle + 1 if gain is None else 0
            if idle >= _MOST_IDLE_EDITS:
                idle = 0
                chain.take(*chain.judge(chain.edits.parent.actions))
            if chain.estimate:
                chain.score_if_due()

    def _try(self, edited: list[Action], redrawn: list[int]) -> float | None:
        """Accept or reject an edit. Return its gain, or None if it was not worth any steps."""
        chain, parent = self._chain, self._chain.edits.parent
        actions = chain.fitted(edited) if chain.score else edited
        if actions is None or actions == parent.actions:
            return None
        cooled = _COOLING**chain.progress
        least = self._scale * HEATS[chain.heat] * cooled * math.log(1 - chain.rng.random())
        key = None if chain.estimate else hash(tuple(actions))  # An estimate may have changed.
        if key is not None and self._seen.get(key, math.inf) - chain.value < least:
            return None
        episode, value = chain.judge(actions)
        if key is not None:
            self._seen[key] = value
        gain = value - chain.value
        chain.note_redrawn(redrawn, actions, gain)
        if len(redrawn) > 1 and not chain.score:
            self._salvaged = _salvage(parent, episode, sorted(redrawn))
        if 0 < len(redrawn) <= 2:
            chain.edits.adapt_spread(gain)
        if gain < 0:  # The scale follows the lower third of the worsenings.
            change = _SCALE_STEP if -gain > self._scale else _SCALE_STEP**-2
            self._scale = (self._scale or -gain) * change
        if gain >= least:
            chain.take(episode, value)
        return gain


def _salvage(parent: Episode, child: Episode, steps: list[int]) -> list[Action]:
    """Keep the changes after which rewards rose, if some rose and others fell."""
    if len(child.rewards) != len(parent.rewards):
        return []
    gains = np.add.reduceat(np.subtract(child.rewards, parent.rewards), steps)
    if not gains.min() < 0 < gains.max():
        return []
    kept = set(np.compress(gains > 0, steps).tolist())
    return [(child if step in kept else parent).actions[step] for step in range(len(child.actions))]

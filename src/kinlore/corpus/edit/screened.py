"""Annealing for when episodes are scarce: of many edits, only a promising one is played."""

import itertools
import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kinlore.corpus.edit.chain import HEATS, Chain
from kinlore.corpus.edit.player import Episode
from kinlore.corpus.edit.proposals import Action
from kinlore.corpus.edit.screen import Screen
from kinlore.corpus.edit.shape import Shape

_FEWEST_STEPS, _MOST_SWEEPS = 12, 60  # Elsewhere a screen costs more time than it saves.
_WARMTH, _LAST_HEAT = 1.5, 0.07  # It weighs more edits than a plain chain, so it can start warmer.
_LEVEL_WINS = 0.7  # Of the edits that change no return, so many count as wins. They cross plateaus.
_FEWEST_DRAWS, _MOST_DRAWS = 24, 48  # Of edits, for each that is played.
_BLIND_SHARE = 0.1  # These skip the screen. They correct it, and tell what a usual worsening is.
_FEWEST_WORSENINGS = 5
_SURVEY_SHARE, _LEAST_NEWS = 0.15, 0.05
_PENALTY_GAP = 8
_PATIENCE = 0.1  # After this part of the chain with no progress, it returns to its best list.
_GROUP = "screened edit"


class _Edit(NamedTuple):
    kinds: tuple[int, ...]
    actions: list[Action]
    redrawn: list[int]


def suits(chain: Chain) -> bool:
    length = len(chain.edits.parent.actions)
    is_scarce = length >= _FEWEST_STEPS and chain.steps <= _MOST_SWEEPS * length**2
    return is_scarce and chain.proposals.is_scalar and not chain.score


class Screened:
    def __init__(self, chain: Chain) -> None:
        self._chain, self._shape = chain, Shape(chain.edits.parent)
        self._screen = self._new_screen()
        self._played: set[int] = set()  # No list is played twice, which also leads out of a pit.
        self._mended_last: Episode | None = None
        self._worsenings = deque[float](maxlen=40)

    def run(self) -> None:
        chain = self._chain
        self._survey()
        home, found_at = chain.edits.parent, chain.progress
        while not chain.is_solved:
            self._play_one()
            parent = chain.edits.parent
            if parent is not home and parent.total >= home.total:
                home, found_at = parent, chain.progress
            elif chain.progress - found_at > _PATIENCE and not chain.is_solved:
                chain.take(*chain.judge(home.actions))  # The hooks speak of the last list played.
                home, found_at = chain.edits.parent, chain.progress
            if len(parent.actions) >= self._screen.width:
                self._screen = self._new_screen()

    def _new_screen(self) -> Screen:
        chain = self._chain
        screen = Screen(chain.proposals, len(chain.edits.parent.actions), self._shape.is_ordering)
        screen.see(chain.edits.parent)
        return screen

    def _survey(self) -> None:
        """Where each step has its own reward, a random episode teaches more than an edit does."""
        chain = self._chain
        for count in itertools.count(1):
            episode = chain.keep(chain.player.play([], at_random=True))
            self._shape.see(episode.actions)
            if episode.total > chain.value:
                chain.take(episode, episode.total)
            is_known = self._screen.see(episode) < _LEAST_NEWS
            if chain.is_solved or (count > 1 and (is_known or chain.progress > _SURVEY_SHARE)):
                return

    def _play_one(self) -> None:
        chain, parent = self._chain, self._chain.edits.parent
        scale, first_heat = _usual(self._worsenings), _WARMTH * HEATS[chain.heat]
        heat = first_heat * (_LAST_HEAT / first_heat) ** chain.progress
        least = scale * heat * math.log(1 - chain.rng.random())
        is_blind = len(self._worsenings) < _FEWEST_WORSENINGS or chain.rng.random() < _BLIND_SHARE
        if edit := self._mended():
            kinds, is_blind = list[int](), False
        else:
            kinds, edits = self._draw(only_one=is_blind)
            edit = edits[0] if is_blind else self._choose(edits, least, scale)
        episode, value = chain.judge(edit.actions)
        gain, key = value - chain.value, hash(tuple(episode.actions))
        is_news = key not in self._played and (gain != 0 or chain.rng.random() < _LEVEL_WINS)
        won = is_news and gain >= least
        self._played |= {key, hash(tuple(edit.actions))}
        self._screen.learn(parent, edit.actions, episode, won, scale)
        self._note(kinds, edit, episode, won)
        if is_blind and gain < 0:
            self._worsenings.append(-gain)
        if gain >= least:
            chain.take(episode, value)

    def _mended(self) -> _Edit | None:
        """Replace the actions that were punished or ignored, as a mask would have."""
        edits = self._chain.edits
        if edits.parent is self._mended_last:
            return None
        self._mended_last, actions = edits.parent, list(edits.parent.actions)
        edits.redraw(actions, self._screen.shortfalls(edits.parent))
        is_new = edits.redrawn and hash(tuple(actions)) not in self._played
        return _Edit((), actions, []) if is_new else None

    def _draw(self, *, only_one: bool) -> tuple[list[int], list[_Edit]]:
        """Return the kinds that were drawn, and the new lists that they gave."""
        chain, parent = self._chain, self._chain.edits.parent.actions
        count = min(max(len(parent), _FEWEST_DRAWS), _MOST_DRAWS)
        kinds, edits = [], dict[int, _Edit]()
        for kind in chain.proposals.picks(_GROUP, len(chain.edits.kinds), count):
            kinds.append(kind)
            actions = self._shape.fitted(chain.edits.apply(kind), parent)
            if actions != parent and (key := hash(tuple(actions))) not in self._played:
                edits[key] = _Edit((kind,), actions, chain.edits.redrawn)
                if only_one:
                    break
        return kinds, list(edits.values()) or [_Edit((), [], [])]  # That replays the parent.

    def _choose(self, edits: list[_Edit], least: float, scale: float) -> _Edit:
        screen, parent = self._screen, self._chain.edits.parent.actions
        rows = screen.rows([parent, *(edit.actions for edit in edits)])
        for pair in screen.promising_pairs(rows, least, scale):
            one, other = (edits[each] for each in pair)
            if len(one.actions) == len(other.actions) == len(parent):
                steps = zip(parent, one.actions, other.actions, strict=True)
                actions = [second if first == old else first for old, first, second in steps]
                if hash(tuple(actions)) not in self._played:
                    edits.append(
                        _Edit(one.kinds + other.kinds, actions, one.redrawn + other.redrawn)
                    )
        rows = np.concatenate([rows, screen.rows([e.actions for e in edits[len(rows) - 1 :]])])
        return edits[screen.choose(rows, least, scale)]

    def _note(self, kinds: list[int], edit: _Edit, episode: Episode, won: bool) -> None:
        chain, parent = self._chain, self._chain.edits.parent
        self._shape.see(episode.actions)
        for place, kind in enumerate(kinds):
            is_winner = won and kind in edit.kinds and place == kinds.index(kind)
            chain.proposals.note_pick(_GROUP, kind, is_winner)
        if len(edit.actions) == len(parent.actions):
            chain.note_redrawn(edit.redrawn, edit.actions, episode.total - parent.total)


def _usual(worsenings: Iterable[float]) -> float:
    """Return the lower third's largest. Those beyond a wide gap are penalties, and do not count."""
    worse = sorted(worsenings)
    gaps = (at for at in range(2, len(worse)) if worse[at] > _PENALTY_GAP * worse[at - 1])
    return worse[next(gaps, len(worse)) // 3] if worse else 0.0

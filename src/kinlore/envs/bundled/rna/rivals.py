"""Rival folds: the ways in which sequences were seen to misfold.

A rival is a local change to the target. A sequence can be a solution only if every rival raises
its energy, and testing a thousand rivals takes far less time than one fold.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kinlore.base.tensors import Array
from kinlore.envs.bundled.rna.energy import Term, loop_energy, tables
from kinlore.envs.bundled.rna.structure import LONGEST_INTERIOR_LOOP, UNPAIRED, branches, pairs_of

Pair = tuple[int, int]
Change = tuple[tuple[Pair, ...], tuple[Pair, ...]]  # The pairs that it breaks, and that it forms.

_SOFTNESS = 40.0  # In 10 cal/mol. A rival that loses by about this much still costs something.
_MOST_RIVALS = 900
_NEAR = -150  # A rival that loses by less is worth remembering.
_REPEAT_WEIGHT, _WEIGHT_DECAY = 0.05, 0.99


@dataclass(slots=True)
class _Rival:
    constant: int
    terms: list[tuple[Term, int]]  # With the constant, the target's energy less the rival's.
    weight: float = 1.0
    last_near: int = 0


class Rivals:
    def __init__(self, partners: list[int], step_of: Array) -> None:
        """`step_of` has the step that decides each position."""
        self._partners, self._step_of = partners, step_of
        self._values, self._offsets = tables()
        self._closers = _closing_pairs(partners)
        self._known: dict[Change, _Rival] = {}
        self._bases, self._folds = np.zeros(len(partners), np.intp), 0
        self._clear()
        for change in _openings(partners):
            self._learn(change)
        self._permanent = len(self._known)
        self._compile()

    def weigh(self, bases: Array) -> tuple[float, bool]:
        """Return a cost in kcal/mol, and whether the target beats every rival."""
        if not self._known:
            return 0.0, True
        for at in (bases != self._bases).nonzero()[0].tolist():
            self._indices += self._strides[at, : len(self._indices)] * (bases[at] - self._bases[at])
        self._bases = bases
        energies = self._values.take(self._indices).take(self._members) * self._signs
        self._leads = np.add.reduceat(energies, self._starts) + self._constants
        scaled = self._leads * (1 / _SOFTNESS)
        self._costs = (
            np.log1p(np.exp(scaled.clip(-15, 15))) + (scaled - 15).clip(0)
        ) * self._weights
        return float(self._costs.sum()) * _SOFTNESS / 100, bool(self._leads.max() < 0)

    def faults(self) -> Array:
        """Return each step's part in the cost that `weigh` last gave."""
        return np.asarray(self._costs @ self._shares[: len(self._costs)])

    def add(self, bases: Array, folded: list[int]) -> None:
        """Learn from how a sequence really folds."""
        self._folds += 1
        self.weigh(bases)
        for rival, lead in zip(self._known.values(), self._leads.tolist(), strict=True):
            rival.last_near = self._folds if lead > _NEAR else rival.last_near
            # One that the search keeps losing to costs ever more, until the search looks elsewhere.
            rival.weight = 1 + (rival.weight - 1) * _WEIGHT_DECAY + _REPEAT_WEIGHT * (lead >= 0)
        for change in self._changes(folded):
            self._learn(change)
        if len(self._known) > self._permanent + _MOST_RIVALS:
            self._forget()
        self._compile()

    def _changes(self, folded: list[int]) -> Iterator[Change]:
        """Split a misfold by the loops of the pairs that it got right, then by overlap."""
        own = self._partners
        shared = [p if p == q else UNPAIRED for p, q in zip(own, folded, strict=True)]
        loops: dict[int, list[list[Pair]]] = {}
        closers, reach = _closing_pairs(shared), dict[int, int]()
        for i, j in sorted(set(pairs_of(own)) ^ set(pairs_of(folded))):
            groups = loops.setdefault(loop := closers[i], [])
            if i > reach.get(loop, -1):
                groups.append([])
            groups[-1].append((i, j))
            reach[loop] = max(reach.get(loop, -1), j)
        for loop, groups in loops.items():
            # Only in the exterior loop do the parts' energies always add up to the whole's.
            whole = [[pair for group in groups for pair in group]] * (loop >= 0 and len(groups) > 1)
            for group in groups + whole:
                broken = tuple((i, j) for i, j in group if own[i] == j)
                yield broken, tuple((i, j) for i, j in group if own[i] != j)

    def _learn(self, change: Change) -> None:
        (broken, formed), own = change, self._partners
        other = list(own)
        for i, j in broken:
            other[i] = other[j] = UNPAIRED
        for i, j in formed:
            other[i], other[j] = j, i
        start = self._closers[min(broken + formed)[0]]
        outer = (start, own[start] if start >= 0 else len(own))
        if change in self._known or any(_is_too_long(other, *loop) for loop in (outer, *formed)):
            return
        constant, terms = 0, Counter[Term]()
        for sign, partners, loops in ((1, own, broken), (-1, other, formed)):
            for loop in (outer, *loops):
                fixed, varying = loop_energy(partners, *loop)
                constant += sign * fixed
                for term in varying:
                    terms[term] += sign
        if kept := [(term, sign) for term, sign in terms.items() if sign]:
            self._known[change] = rival = _Rival(constant, kept, last_near=self._folds)
            self._index(rival, len(self._known) - 1)

    def _forget(self) -> None:
        known = list(self._known.items())
        learned = sorted(known[self._permanent :], key=lambda item: -item[1].last_near)
        self._known = dict(known[: self._permanent] + learned[: _MOST_RIVALS // 2])
        self._clear()
        for row, rival in enumerate(self._known.values()):
            self._index(rival, row)

    def _clear(self) -> None:
        self._columns: dict[Term, int] = {}
        self._strides = np.zeros((len(self._partners), 256), np.intp)  # By position and term.
        self._shares = np.zeros((64, self._step_of.max() + 1), np.float32)  # By rival and step.
        self._indices, self._members, self._starts = (np.zeros(0, np.intp) for _ in range(3))
        self._signs, self._constants, self._leads, self._costs = (
            np.zeros(0, np.float32) for _ in range(4)
        )
        self._new: list[_Rival] = []

    def _index(self, rival: _Rival, row: int) -> None:
        if row == len(self._shares):
            self._shares = np.concatenate([self._shares, np.zeros_like(self._shares)])
        steps = list({self._step_of[at] for term, _ in rival.terms for at in term.positions})
        self._shares[row, steps] = 1 / len(steps)
        self._new.append(rival)

    def _compile(self) -> None:
        """Append the new rivals to the flat arrays that `weigh` reads."""
        indices, members, signs, starts = (list[int]() for _ in range(4))
        bases = self._bases.tolist()
        for rival in self._new:
            starts.append(len(self._members) + len(members))
            for term, sign in rival.terms:
                if term not in self._columns:
                    indices.append(self._add_column(term, bases))
                members.append(self._columns[term])
                signs.append(sign)
        self._indices = _extended(self._indices, indices)
        self._members, self._signs = (
            _extended(self._members, members),
            _extended(self._signs, signs),
        )
        self._starts = _extended(self._starts, starts)
        self._constants = _extended(self._constants, [rival.constant for rival in self._new])
        self._weights = np.array([rival.weight for rival in self._known.values()], np.float32)
        self._new = []

    def _add_column(self, term: Term, bases: list[int]) -> int:
        """Return the term's index into the tables, for these bases."""
        column = self._columns[term] = len(self._columns)
        if column == self._strides.shape[1]:
            self._strides = np.concatenate([self._strides, np.zeros_like(self._strides)], axis=1)
        index = self._offsets[term.table]
        for power, at in enumerate(reversed(term.positions)):
            self._strides[at, column] += 4**power
            index += 4**power * bases[at]
        return index


def _extended(array: Array, more: list[int]) -> Array:
    return np.concatenate([array, np.array(more, array.dtype)])


def _closing_pairs(partners: list[int]) -> list[int]:
    """Return for each position where the nearest pair around it opens, or -1."""
    closers, opened = [], [-1]
    for at, partner in enumerate(partners):
        if UNPAIRED < partner < at:
            opened.pop()
        closers.append(opened[-1])
        if partner > at:
            opened.append(at)
    return closers


def _openings(partners: list[int]) -> Iterator[Change]:
    """Each helix may come apart, or fray at either end. These rivals need no fold to be known."""
    pairs = set(pairs_of(partners))
    for i, j in sorted(pairs):
        if (i - 1, j + 1) not in pairs:
            helix = [(i, j)]
            while (following := (helix[-1][0] + 1, helix[-1][1] - 1)) in pairs:
                helix.append(following)
            for broken in (helix, helix[:1], helix[-1:]):
                yield tuple(broken), ()


def _is_too_long(partners: list[int], i: int, j: int) -> bool:
    inner = branches(partners, i, j)
    is_interior = i >= 0 and len(inner) == 1
    return is_interior and (j - i) - (inner[0][1] - inner[0][0]) - 2 > LONGEST_INTERIOR_LOOP

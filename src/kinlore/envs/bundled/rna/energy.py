"""ViennaRNA's loop energies as table lookups, so that many structures are evaluated at once.

A loop's energy is a constant plus terms. A term is a table and the positions whose bases, read as
a number in base 4, index it. Energies are in 10 cal/mol, as ViennaRNA's are.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import RNA

from kinlore.base.tensors import Array
from kinlore.envs.bundled.rna.structure import BASES, branches

CANNOT_PAIR = 10_000
_A = 1
_CODES = {base: code for code, base in enumerate(BASES, _A)}
_PAIR_TYPES = {pair: kind for kind, pair in enumerate(("CG", "GC", "GU", "UG", "AU", "UA"), 1)}
_CG = _PAIR_TYPES["CG"]
_SPECIAL_HAIRPINS = (3, 4, 6)  # Loops of these sizes may have an energy of their own.


class Term(NamedTuple):
    table: str
    positions: tuple[int, ...]  # Its pairs come first.


class Tables(NamedTuple):
    values: Array
    offsets: dict[str, int]


def loop_energy(partners: list[int], i: int, j: int) -> tuple[int, list[Term]]:
    """Return the constant and the terms of the loop that (i, j) closes, as in `branches`."""
    inner = branches(partners, i, j)
    if i < 0:
        return 0, [_exterior_stem(p, q, len(partners)) for p, q in inner]
    if len(inner) > 1:
        stems = [Term("multi", (p, q, p - 1, q + 1)) for p, q in inner]
        return _parameters().MLclosing, [*stems, Term("multi", (j, i, j - 1, i + 1))]
    if inner:
        return _interior(i, j, *inner[0])
    if (size := j - i - 1) in _SPECIAL_HAIRPINS:
        return 0, [Term(f"hairpin{size}", (i, j, *range(i + 1, j)))]
    return _hairpin(size, _CG, _A, _A) - _hairpin(5, _CG, _A, _A), [
        Term("hairpin", (i, j, i + 1, j - 1))
    ]


def _exterior_stem(p: int, q: int, length: int) -> Term:
    before, after = [p - 1] * (p > 0), [q + 1] * (q + 1 < length)
    return Term(f"exterior{len(before)}{len(after)}", (p, q, *before, *after))


def _interior(i: int, j: int, p: int, q: int) -> tuple[int, list[Term]]:
    left, right, pairs = p - i - 1, j - q - 1, (i, j, q, p)
    short, long = sorted((left, right))
    if long <= 2:
        unpaired = (*range(i + 1, p), *range(q + 1, j)) if short else ()
        return 0, [Term(f"loop{left}{right}", (*pairs, *unpaired))]
    if not short:
        return _plain_interior(left, right) - _plain_interior(0, 2), [Term("loop02", pairs)]
    table = "side13" if short == 1 else "side23" if (short, long) == (2, 3) else "side33"
    sides = [Term(table, (i, j, i + 1, j - 1)), Term(table, (q, p, q + 1, p - 1))]
    return _plain_interior(left, right), sides


@cache
def _parameters() -> "RNA.param":
    return RNA.param()


def _plain_interior(left: int, right: int) -> int:
    return int(RNA.E_IntLoop(left, right, _CG, _CG, _A, _A, _A, _A, _parameters()))


def _hairpin(size: int, pair: int, first: int, last: int, text: str = "") -> int:
    return int(RNA.E_Hairpin(size, pair, first, last, text or "N" * (size + 2), _parameters()))


@cache
def tables() -> Tables:
    parts = dict(_tabulate())
    starts = np.cumsum([0, *map(len, parts.values())]).tolist()
    return Tables(np.concatenate(list(parts.values())), dict(zip(parts, starts, strict=False)))


def _tabulate() -> Iterator[tuple[str, Array]]:
    known = _parameters()
    yield "multi", _table(1, 2, lambda pair, a, b: RNA.E_MLstem(pair, a, b, known))
    yield "exterior11", _table(1, 2, lambda pair, a, b: RNA.E_ExtLoop(pair, a, b, known))
    yield "exterior10", _table(1, 1, lambda pair, a: RNA.E_ExtLoop(pair, a, -1, known))
    yield "exterior01", _table(1, 1, lambda pair, b: RNA.E_ExtLoop(pair, -1, b, known))
    yield "exterior00", _table(1, 0, lambda pair: RNA.E_ExtLoop(pair, -1, -1, known))
    yield "hairpin", _table(1, 2, lambda pair, a, b: _hairpin(5, pair, a, b))
    for size in _SPECIAL_HAIRPINS:
        yield f"hairpin{size}", _table(1, size, _special_hairpin)
    for left, right in itertools.product(range(3), repeat=2):
        yield f"loop{left}{right}", _small_loop(left, right)
    for left, right in ((1, 3), (2, 3), (3, 3)):
        yield f"side{left}{right}", _loop_side(left, right)


def _special_hairpin(pair: int, *loop: int) -> int:
    closing = list(_PAIR_TYPES)[pair - 1]
    text = closing[0] + "".join(BASES[code - _A] for code in loop) + closing[1]
    return _hairpin(len(loop), pair, loop[0], loop[-1], text)


def _small_loop(left: int, right: int) -> Array:
    def energy(outer: int, inner: int, *loop: int) -> int:
        ends = (loop[0], loop[-1], loop[left - 1], loop[left]) if loop else (_A,) * 4
        return int(RNA.E_IntLoop(left, right, outer, inner, *ends, _parameters()))

    return _table(2, left + right if left and right else 0, energy)


def _loop_side(left: int, right: int) -> Array:
    def energy(pair: int, a: int, b: int) -> int:
        whole = RNA.E_IntLoop(left, right, pair, _CG, a, b, _A, _A, _parameters())
        return int(whole) - _plain_interior(left, right)

    return _table(1, 2, energy)


def _table(pairs: int, unpaired: int, energy: Callable[..., int]) -> Array:
    table = np.full((4,) * (2 * pairs + unpaired), CANNOT_PAIR, np.float32)
    loops = list(itertools.product(_CODES.values(), repeat=unpaired))
    for closing in itertools.product(_PAIR_TYPES, repeat=pairs):
        kinds = [_PAIR_TYPES[pair] for pair in closing]
        energies = [energy(*kinds, *loop) for loop in loops]
        table[tuple(map(BASES.index, "".join(closing)))] = np.reshape(energies, (4,) * unpaired)
    return table.ravel()

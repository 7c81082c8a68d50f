"""Secondary structures in dot-bracket form, and the bases that a design may put in them."""

from dataclasses import dataclass

BASES = "ACGU"
PAIRS = ("GC", "CG", "AU", "UA", "GU", "UG")
UNPAIRED = -1
MOST_BASES = 2000
LONGEST_INTERIOR_LOOP = 30  # ViennaRNA folds none that is longer.
IUPAC = {
    **{base: base for base in BASES},
    **{"T": "U", "R": "AG", "Y": "CU", "S": "CG", "W": "AU", "K": "GU", "M": "AC"},
    **{"B": "CGU", "D": "AGU", "H": "ACU", "V": "ACG", "N": BASES},
}
_SHORTEST_HAIRPIN = 3


@dataclass(frozen=True, slots=True)
class Target:
    structure: str
    name: str | None = None
    constraint: str | None = None  # An IUPAC code for each base.

    def choices(self, site: tuple[int, ...]) -> list[str]:
        """Return what an unpaired position, or a pair of positions, may hold."""
        codes = [IUPAC[self.constraint[at]] if self.constraint else BASES for at in site]
        options = PAIRS if len(site) == 2 else BASES
        return [each for each in options if all(map(str.__contains__, codes, each))]

    def check(self) -> None:
        """Raise ValueError if no sequence can fold into it, for a reason that is plain to see."""
        if not 0 < len(self.structure) <= MOST_BASES:
            raise ValueError(f"it has {len(self.structure):,} bases, not 1 to {MOST_BASES:,}")
        partners, constraint = pair_table(self.structure), self.constraint
        if constraint is not None and len(constraint) != len(partners):
            raise ValueError(
                f"it has {len(partners)} bases, but its constraint has {len(constraint)}"
            )
        for at, code in enumerate(constraint or "", 1):
            if code not in IUPAC:
                raise ValueError(f"its constraint has {code!r} at position {at}: no IUPAC code")
        for i, j in pairs_of(partners):
            if j - i - 1 < _SHORTEST_HAIRPIN and not branches(partners, i, j):
                raise ValueError(
                    f"the hairpin that positions {i + 1} and {j + 1} close is impossible: it has "
                    f"{j - i - 1} unpaired bases, and needs at least {_SHORTEST_HAIRPIN}"
                )
            if not self.choices((i, j)):
                raise ValueError(f"its constraint lets no pair form at {i + 1} and {j + 1}")


def pair_table(structure: str) -> list[int]:
    """Return each position's partner, or UNPAIRED."""
    partners, opened = [UNPAIRED] * len(structure), []
    for at, symbol in enumerate(structure):
        if symbol == "(":
            opened.append(at)
        elif symbol == ")" and opened:
            partners[at] = opened.pop()
            partners[partners[at]] = at
        elif symbol == ")":
            raise ValueError(
                f"its brackets are unbalanced: ')' at position {at + 1} closes nothing"
            )
        elif symbol in "[]{}<>":
            raise ValueError(
                f"{symbol!r} at position {at + 1} marks a pseudoknot, which ViennaRNA cannot fold"
            )
        elif symbol != ".":
            raise ValueError(f"it has {symbol!r} at position {at + 1}, not '(', ')' or '.'")
    if opened:
        raise ValueError(
            f"its brackets are unbalanced: '(' at position {opened[-1] + 1} is never closed"
        )
    return partners


def pairs_of(partners: list[int]) -> list[tuple[int, int]]:
    return [(i, j) for i, j in enumerate(partners) if i < j]


def branches(partners: list[int], i: int, j: int) -> list[tuple[int, int]]:
    """Return the pairs that border the loop which (i, j) closes. The exterior loop's i is -1."""
    found, at = [], i + 1
    while at < j:
        if partners[at] > at:
            found.append((at, partners[at]))
            at = partners[at]
        at += 1
    return found


def sites(partners: list[int]) -> list[tuple[int, ...]]:
    """Return the pairs and unpaired positions, loop by loop, so that neighbours stay together."""
    ordered: list[tuple[int, ...]] = []
    pending = [(-1, len(partners))]
    while pending:
        i, j = pending.pop()
        inner, at = branches(partners, i, j), i + 1
        ordered += [(i, j)] if i >= 0 else []
        for p, q in [*inner, (j, j)]:
            ordered += [(position,) for position in range(at, p)]
            at = q + 1
        pending += reversed(inner)
    return ordered

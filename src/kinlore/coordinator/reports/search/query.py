"""A Lucene query as a condition and a score."""

import re
from decimal import InvalidOperation
from typing import Any, NoReturn

from luqum import tree
from luqum.exceptions import ParseError
from luqum.thread import parse
from sqlalchemy import ColumnElement, and_, case, func, not_, or_, true

from kinlore.base.errors import InputError, brief, printable
from kinlore.coordinator.reports.search import hints, syntax, terms, words
from kinlore.coordinator.reports.search.fields import Field, Target
from kinlore.coordinator.reports.search.terms import Bound, Condition

MOST_CHARACTERS, MOST_DEPTH, MOST_TERMS = 2000, 12, 64
_MOST_EDITS, _SHORT_WORD = 2, 5
_SHOWN_AROUND = 35
_OUT_OF_PLACE = {'"': "This quote is not closed", "'": "A phrase needs double quotes"}


class QueryError(InputError):
    pass


class Query:
    def __init__(self, text: str, target: Target) -> None:
        if len(text) > MOST_CHARACTERS:
            raise QueryError(f"A query may have {MOST_CHARACTERS:,} characters, not {len(text):,}.")
        self._text, self._target, self._terms = text, target, 0
        self._spelled, self._places = syntax.for_luqum(text, target.meant_by)
        self.hints: list[str] = []  # Where it is valid, but unlikely to mean what was intended.
        self._scores: list[ColumnElement[Any]] = []
        self._has_choices = False
        self.condition = self._compile(self._parse(), None, 1.0, 1) if text.strip() else true()

    @property
    def score(self) -> ColumnElement[Any] | None:
        """The summed boosts of the terms that match, or None if all results have the same."""
        return (
            sum(self._scores[1:], self._scores[0]) if self._has_choices and self._scores else None
        )

    def _parse(self) -> tree.Item:
        if surrogate := re.search("[\ud800-\udfff\0]", self._spelled):
            self._refuse(surrogate.start(), "This is not a character of text")
        try:
            return parse(self._spelled)
        except InvalidOperation:
            wrong = re.search(r"[~^]([0-9]*\.[0-9.]*\.|\.(?![0-9]))", self._spelled)
            self._refuse(wrong.start() if wrong else 0, "This needs a number after it")
        except (ParseError, ValueError) as error:
            found = re.search(r"at position (\d+)!?$", str(error))
            if not found:
                self._refuse(
                    len(self._spelled), "The query ends too soon: a term or bracket is missing"
                )
            place = int(found[1])
            self._refuse(
                place, _OUT_OF_PLACE.get(self._spelled[place:][:1], "This cannot stand here")
            )

    def _refuse(self, place: int, problem: str, advice: str = "") -> NoReturn:
        place = self._places[min(place, len(self._spelled))]
        first = max(0, place - _SHOWN_AROUND)
        shown = "".join(printable(c) or " " for c in self._text[first : place + _SHOWN_AROUND])
        raise QueryError(
            f"{problem}, at character {place + 1}.{advice}\n  {shown}\n  {'^':>{place - first + 1}}"
        )

    def _compile(self, node: tree.Item, field: Field | None, boost: float, depth: int) -> Condition:
        """A `boost` of 0 marks what is excluded, which adds nothing to the score."""
        if depth > MOST_DEPTH:
            self._refuse(node.pos or 0, f"A query may nest {MOST_DEPTH} deep")
        match node:
            case tree.SearchField():
                return self._in_field(node, field, boost, depth)
            case tree.Boost():
                depth += isinstance(node.expr, tree.Boost)
                return self._compile(node.expr, field, boost * float(node.force), depth)
            case tree.BaseGroup():
                return self._compile(node.expr, field, boost, depth + 1)
            case tree.Plus():
                return self._compile(node.a, field, boost, depth + 1)
            case tree.Not() | tree.Prohibit():
                return not_(self._compile(node.a, field, 0, depth + 1))
            case tree.BaseOperation():
                return self._combine(node, field, boost, depth)
        return self._leaf(node, field, boost)

    def _in_field(
        self, node: tree.SearchField, outer: Field | None, boost: float, depth: int
    ) -> Condition:
        if outer is not None:
            self._refuse(
                node.pos, "A field cannot be inside another", " Put a value with a colon in quotes."
            )
        if str(node).strip() == "*:*":
            return true()
        field = self._field(words.unescaped(node.name), node.pos)
        return self._compile(node.expr, field, boost, depth)

    def _field(self, name: str, place: int) -> Field:
        meant = self._target.meant_by(name)
        if len(meant) != 1 or not (field := self._target.find(meant[0])):
            self._refuse(place, f"There is no field {brief(name)}", self._target.advice_for(name))
        return field

    def _combine(
        self, node: tree.BaseOperation, field: Field | None, boost: float, depth: int
    ) -> Condition:
        clauses = syntax.clauses(node)
        self.hints += hints.of_operation(node, clauses)
        parts = [(occur, self._compile(child, field, boost, depth)) for occur, child in clauses]
        # As in Lucene: beside a required term, the plain ones only order the results.
        marked = [condition for occur, condition in parts if occur != "should"]
        plain = [condition for occur, condition in parts if occur == "should"]
        requires = any(occur == "must" for occur, _ in parts)
        self._has_choices |= len(plain) + requires > 1
        return and_(*marked, *([or_(*plain)] if plain and not requires else []))

    def _leaf(self, node: tree.Item, field: Field | None, boost: float) -> Condition:
        self._terms += 1
        if self._terms > MOST_TERMS:
            self._refuse(node.pos or 0, f"A query may have {MOST_TERMS} terms")
        fields = [field] if field else filter(None, map(self._target.find, self._target.bare))
        try:
            tests = [_test(node, each) for each in fields]
            if isinstance(node, tree.Word):
                self.hints += hints.of_word(node.value)
                tests += [] if field else self._comparison(node)
            elif field and isinstance(node, tree.Range):
                self.hints += hints.of_range(field, *_ends(node))
            # A missing value matches nothing, so that excluding a term keeps the row.
            condition = func.coalesce(or_(*tests), 0) == 1
        except ValueError as error:
            self._refuse(node.pos or 0, str(error))
        if boost:
            self._scores.append(case((condition, min(boost, 1e30)), else_=0))
        return condition

    def _comparison(self, node: tree.Word) -> list[Condition]:
        """To Lucene `seed>3` is a word. It still finds that text, and the comparison as well."""
        parts = syntax.COMPARISON.fullmatch(node.value)
        if not (parts and self._target.meant_by(parts["name"])):
            self.hints += hints.of_comparison(node.value, self._target)
            return []
        field, operator = self._field(parts["name"], node.pos), parts["operator"]
        if operator[0] in "<>":
            ends = Bound(words.unescaped(parts["value"]), operator[-1] == "="), Bound(None, True)
            return [terms.between(field, *(ends if operator[0] == ">" else ends[::-1]))]
        same = terms.term(field, parts["value"], wildcards=True)
        return [func.coalesce(same, 0) == 0 if operator == "!=" else same]


def _test(node: tree.Item, field: Field) -> Condition:
    match node:
        case tree.Word():
            return terms.term(field, node.value, wildcards=True)
        case tree.Phrase():
            return terms.term(field, node.value[1:-1], wildcards=False)
        case tree.Fuzzy():
            usual = 1 if len(node.term.value) <= _SHORT_WORD else _MOST_EDITS
            edits = usual if 0 < node.degree < 1 else int(node.degree)
            if edits > _MOST_EDITS:
                raise ValueError(f"A fuzzy term allows at most {_MOST_EDITS} changes")
            return terms.near(field, node.term.value, edits)
        case tree.Range():
            return terms.between(field, *_ends(node))
        case tree.From():
            return terms.between(field, _bound(node.a, node.include), Bound(None, True))
        case tree.To():
            return terms.between(field, Bound(None, True), _bound(node.a, node.include))
    raise ValueError("Regular expressions and proximity are not supported. Use quotes or wildcards")


def _ends(node: tree.Range) -> tuple[Bound, Bound]:
    return _bound(node.low, node.include_low), _bound(node.high, node.include_high)


def _bound(node: tree.Item, included: bool) -> Bound:
    if isinstance(node, tree.Prohibit):
        return Bound(f"-{_bound(node.a, included).text}", included)
    if isinstance(node, tree.Phrase):
        return Bound(words.unescaped(node.value[1:-1]), included)
    return Bound(None if node.value == "*" else words.unescaped(node.value), included)

"""Valid Lucene that is unlikely to be what its writer meant. It keeps its meaning, with a hint."""

import itertools
import re
from collections.abc import Sequence

from luqum import tree

from kinlore.base.errors import brief, printable
from kinlore.coordinator.reports.search import syntax, terms, words
from kinlore.coordinator.reports.search.fields import Field, Target
from kinlore.coordinator.reports.search.terms import Bound

_OPERATORS = {"and": "AND", "&": "AND", "or": "OR", "|": "OR", "not": "NOT"}


def of_word(written: str) -> list[str]:
    if operator := _OPERATORS.get(written.lower()):
        return [f"'{written}' is searched for as a word. For the operator, write {operator}."]
    if written[0] in "\u2018\u201c\u201e":
        return ['A phrase needs straight double quotes: "like this".']
    if written[-1] == ",":
        return ["A comma is part of its term. Separate terms with AND or OR."]
    return []


def of_comparison(written: str, target: Target) -> list[str]:
    """For a word that compares no field."""
    text = words.unescaped(written)
    parts = syntax.COMPARISON.fullmatch(written)
    if parts and not target.meant_by(parts["name"]):
        advice = target.advice_for(parts["name"])
        return [f"There is no field {brief(parts['name'])}, so that term is only text.{advice}"]
    if re.search("[=<>]", text):
        return [f"{brief(text)} is only text. Write field>=1, field=1 or field:[1 TO 2]."]
    return []


def of_range(field: Field, low: Bound, high: Bound) -> list[str]:
    if not terms.is_reversed(field, low, high):
        return []
    mended = printable(f"[{high.text} TO {low.text}]")
    return [f"A range that begins above its end is empty. Write {mended}."]


def of_operation(node: tree.BaseOperation, clauses: Sequence[syntax.Clause]) -> list[str]:
    occurs = {clause.occur for clause in clauses}
    has_and = any(isinstance(each, tree.AndOperation) for each in _nested(node))
    if has_and and "should" in occurs:
        return ["A term with no AND beside it only orders the results. Bracket it: (a OR b) AND c."]
    plain = {id(child): _field_of(child) for occur, child in clauses if occur == "should"}
    for each in _nested(node):
        if isinstance(each, tree.UnknownOperation) and "must" not in occurs:
            for pair in itertools.pairwise(plain.get(id(child)) for child in each.children):
                if all(pair) and pair[0] != pair[1]:
                    return ["Terms side by side are joined by OR. To require both, write AND."]
    return []


def _nested(node: tree.Item) -> list[tree.Item]:
    if not isinstance(node, tree.BaseOperation):
        return []
    return [node, *(inner for child in node.children for inner in _nested(child))]


def _field_of(node: tree.Item) -> str | None:
    if isinstance(node, tree.Word) and (parts := syntax.COMPARISON.fullmatch(node.value)):
        return parts["name"] + parts["operator"].strip("=")
    return node.name if isinstance(node, tree.SearchField) else None

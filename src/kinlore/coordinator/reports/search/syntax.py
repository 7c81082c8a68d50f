"""Where luqum reads a query otherwise than Lucene's classic parser does, and how Lucene does."""

import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from luqum import tree

Occur = Literal["must", "should", "must_not"]

_SYMBOLS = {"&&": " AND ", "||": " OR ", "!": "NOT "}
_OPERATOR = "==?|!=|[<>]=?"
COMPARISON = re.compile(rf"(?P<name>[A-Za-z][\w.]*)(?P<operator>{_OPERATOR})(?P<value>[^=<>].*)")
_TOKEN = re.compile(
    rf"""(?P<literal>"(?:[^\\"]|\\.)*"|\\.)
    | (?<![^\s(!]) [-+]? (?P<compared> (?P<name>[A-Za-z][\w.]*+) \s* (?P<operator>{_OPERATOR}) \s*
        (?P<value> "[^"\\]+" | [^\s"()\[\]{{}}^~\\=<>]++ (?![=<>]) ) )
    | (?<![^\s(]) (?P<stray>[-+!]) (?=\s)
    | (?P<symbol> (?<![^\s)]) (?:&&|\|\|) (?![^\s(]) | (?<![^\s(])! )
    | (?<=\s) (?P<to>[tT]o) (?= \s+ [^\s\[\]{{}}]+ \s* [\]}}] )
    | (?P<before> (?:[<>]=?|[\[{{]|\sTO)\s* | : ) (?P<sign>[-+]) (?=\.?[0-9])""",
    re.VERBOSE | re.DOTALL,
)


class Clause(NamedTuple):
    occur: Occur
    node: tree.Item


def for_luqum(text: str, is_field: Callable[[str], object]) -> tuple[str, list[int]]:
    """Spell out operators, escape numbers' signs, and make `field > value` one word.

    Return also where each character came from.
    """
    spelled, places, done, position = "", list[int](), 0, 0
    while token := _TOKEN.search(text, position):
        is_text = token["compared"] and not is_field(token["name"])
        position = token.end("name") if is_text else token.end()
        if token["literal"] or is_text:
            continue
        start, end = token.span(token.lastgroup or 0)
        new = _respelled(token)
        spelled += text[done:start] + new
        places += [*range(done, start), *[start] * len(new)]
        done = end
    return spelled + text[done:], [*places, *range(done, len(text) + 1)]


def _respelled(token: re.Match[str]) -> str:
    if value := token["value"]:
        escaped = re.sub(r"\W" if value[0] == '"' else ":", r"\\\g<0>", value.strip('"'))
        return token["name"] + token["operator"] + escaped
    if token["sign"]:
        return f"\\{token['sign']}"
    return "TO" if token["to"] else _SYMBOLS.get(token["symbol"], "")


def clauses(operation: tree.BaseOperation) -> list[Clause]:
    """Lucene's operators have no precedence: AND requires its neighbours, and OR adds nothing."""
    operands = list(_operands(operation, after_and=False))
    before_and = [after_and for _, after_and in operands[1:]] + [False]
    return [
        Clause(_marked(node) or ("must" if after or before else "should"), node)
        for (node, after), before in zip(operands, before_and, strict=True)
    ]


def _operands(node: tree.Item, after_and: bool) -> Iterator[tuple[tree.Item, bool]]:
    if not isinstance(node, tree.BaseOperation):
        yield node, after_and
        return
    for child in node.children:
        yield from _operands(child, after_and)
        after_and = isinstance(node, tree.AndOperation)


def _marked(node: tree.Item) -> Occur | None:
    while isinstance(node, tree.Boost):
        node = node.expr
    if isinstance(node, tree.Not | tree.Prohibit):
        return "must_not"
    return "must" if isinstance(node, tree.Plus) else None

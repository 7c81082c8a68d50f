"""YAML as people write it: 3e-4 is a number, 010 is ten, and a repeated key is an error."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from kinlore.base.errors import InputError, brief
from kinlore.base.text import read_text

MAX_BYTES = 256_000
MAX_DEPTH = 20
MAX_VALUES = 100_000

_LONGEST_NUMBER = 400
_DIGITS = "[0-9][0-9_]*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}\Z")
_FLOAT = re.compile(rf"[-+]?({_DIGITS}\.?[0-9_]*|\.{_DIGITS})([eE][-+]?[0-9]+)?\Z")
_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~", ""), None),
    **{".inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan")},
}
_MERGE_KEY = "<<"


class _Loader(yaml.BaseLoader):
    """Gives nodes only, so no tag can construct an object."""

    depth = 0

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        # The scanner looks far ahead of the composer, at a cost that grows with the depth.
        self._check(self.flow_level)
        super().fetch_flow_collection_start(TokenClass)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self._check(self.depth)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def _check(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise _problem(f"nested deeper than the limit of {MAX_DEPTH}", self.get_mark())


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        quote = '"' if plain_scalar(text) != text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=quote)

    def sequence(self, items: list[Any]) -> Any:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.sequence)


def to_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def read_study_file(path: Path, censor: Callable[[str], str] = str) -> Any:
    text = read_text(path, MAX_BYTES)
    # Text pasted from a page has no-break spaces, and some editors indent or end lines with tabs.
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    spaced = re.sub(r"(?m)^[ \t\xa0]+", lambda indent: " " * len(indent[0].expandtabs(4)), text)
    spaced = re.sub(r"(?<=[:,-])[\t\xa0]+|(?<![ \t\xa0])[ \t\xa0]+(?=#)", " ", spaced)
    try:
        return parse_yaml(censor(spaced), str(path))
    except InputError as error:
        if all(re.search(pattern, text) for pattern in (r"(?m)^ *\t", r"(?m)^\t* ")):
            raise InputError(f"{error} It indents with both tabs and spaces; use one.") from None
        raise


def parse_yaml(text: str, origin: str, *, own: bool = False) -> Any:
    """`own` is for what `to_yaml` wrote. libyaml reads that far faster, but words errors worse."""
    try:
        node = (own and _compose_quickly(text)) or yaml.compose(text, Loader=_Loader)
        return None if node is None else _Builder().build(node, 1)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{origin}{line}: {problem}.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{origin} is not YAML: {str(error).splitlines()[0]}.") from None


def _compose_quickly(text: str) -> yaml.Node | None:
    if not yaml.__with_libyaml__:
        return None
    try:
        depth = 0  # libyaml composes by recursion in C, which a deep document would overflow.
        for event in yaml.parse(text, Loader=yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                return None
        return yaml.compose(text, Loader=yaml.CBaseLoader)
    except yaml.YAMLError:
        return None


def _problem(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def plain_scalar(text: str) -> Any:
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.match(text):
        return int(text.replace("_", ""))
    if _FLOAT.match(text):
        return float(text.replace("_", ""))
    return _WORDS.get(text.lower(), text)


class _Builder:
    """Counts values as it goes, because a few aliases can stand for billions."""

    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values and {MAX_DEPTH} levels"
            raise _problem(f"larger than the limits of {limits}", node.start_mark)
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise _problem(f"the tag {brief(node.tag)} is not supported", node.start_mark)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else plain_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a key must be a plain name", key.start_mark)
            if key.value in lines:
                problem = f"the key {brief(key.value)} is repeated from line {lines[key.value]}"
                raise _problem(problem, key.start_mark)
            lines[key.value] = key.start_mark.line + 1
            mapping[key.value] = self.build(value, depth + 1)
        if isinstance(mapping.get(_MERGE_KEY), dict):
            return mapping.pop(_MERGE_KEY) | mapping
        return mapping

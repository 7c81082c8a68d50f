"""YAML as people write it: 3e-4 is a number, 010 is ten, and a repeated key is an error."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from kinlore.base.errors import InputError, brief

MAX_DEPTH = 20
MAX_OWN_DEPTH = 80  # A unit's conf holds the user's values encoded, which nests them deeper.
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
# Text pasted from a page has no-break spaces, and some editors indent with tabs.
_BLANKS, _TAB_STOP = "\t\xa0", 4
_BLOCK_START = re.compile(rf"(.*\n)(?:[ {_BLANKS}]*\n)*( *)")
_THOUSANDS = re.compile(r"(?<=[0-9],)0[0-9]{2}(?![0-9])")

Scalar = Callable[[str, str], Any]  # From a dotted key and unquoted text to the value.


class _Loader(yaml.BaseLoader):
    """Gives nodes only, so no tag can construct an object.

    It takes other blanks for spaces as it looks for structure. The text itself stays as it is, and
    values are cut from that.
    """

    depth, max_depth = 0, MAX_DEPTH
    _verbatim_from = math.inf

    def peek(self, index: int = 0) -> str:
        character: str = self.buffer[self.pointer + index]
        is_blank = character in _BLANKS and self.pointer + index < self._verbatim_from
        return " " if is_blank else character

    def forward(self, length: int = 1) -> None:
        is_tab = length == 1 and self.buffer[self.pointer] == "\t"
        super().forward(length)
        if is_tab:
            self.column += -self.column % _TAB_STOP

    def scan_flow_scalar(self, style: str) -> Any:
        with self._verbatim(self.pointer):
            return super().scan_flow_scalar(style)

    def scan_block_scalar(self, style: str) -> Any:
        # Where spaces indent a block, any other blank in it is part of the value.
        start = _BLOCK_START.match(self.buffer, self.pointer)
        is_spaced = start and len(start[2]) > max(self.indent, 0)
        with self._verbatim(start.end(1) if start and is_spaced else math.inf):
            return super().scan_block_scalar(style)

    def scan_plain(self) -> Any:
        if self.flow_level and _THOUSANDS.match(self.buffer, self.pointer):
            problem = "inside brackets a comma ends a number, so write 1,024 as 1024"
            raise _problem(problem, self.get_mark())
        return super().scan_plain()

    def compose_scalar_node(self, anchor: Any) -> Any:
        is_tagged = self.peek_event().tag is not None
        node = super().compose_scalar_node(anchor)
        if is_tagged:  # `!!str 5` is text.
            node.style = '"'
        return node

    @contextlib.contextmanager
    def _verbatim(self, start: float) -> Iterator[None]:
        self._verbatim_from = start
        yield
        self._verbatim_from = math.inf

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
        if depth > self.max_depth:
            raise _problem(f"nested deeper than the limit of {self.max_depth}", self.get_mark())


class _OwnLoader(_Loader):
    max_depth = MAX_OWN_DEPTH


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> Any:
        quote = '"' if plain_scalar(text) != text or set(text) & set(_BLANKS) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=quote)

    def sequence(self, items: list[Any]) -> Any:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.sequence)


def to_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def parse_yaml(
    text: str, origin: str, *, own: bool = False, key: str = "",
    scalar: Scalar = lambda _, text: plain_scalar(text),
) -> Any:  # fmt: skip
    """`own` is for what `to_yaml` wrote. libyaml reads that far faster, but words errors worse."""
    loader = _OwnLoader if own else _Loader
    try:
        node = (own and _compose_quickly(text)) or yaml.compose(text, Loader=loader)
        return None if node is None else _Builder(scalar, loader.max_depth).build(node, key, 1)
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
            if depth > MAX_OWN_DEPTH:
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

    def __init__(self, scalar: Scalar, max_depth: int) -> None:
        self._scalar, self._max_depth, self._values = scalar, max_depth, 0

    def build(self, node: yaml.Node, path: str, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > self._max_depth:
            limits = f"{MAX_VALUES:,} values and {self._max_depth} levels"
            raise _problem(f"larger than the limits of {limits}", node.start_mark)
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise _problem(f"the tag {brief(node.tag)} is not supported", node.start_mark)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else self._scalar(path, node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, path, depth + 1) for item in node.value]
        return self._mapping(node, path, depth)

    def _mapping(self, node: yaml.Node, path: str, depth: int) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        lines: dict[Any, int] = {}
        for written, value in node.value:
            if (key := _key(written)) in lines:
                problem = f"the key {brief(key)} is repeated from line {lines[key]}"
                raise _problem(problem, written.start_mark)
            lines[key] = written.start_mark.line + 1
            mapping[key] = self.build(value, f"{path}.{key}".lstrip("."), depth + 1)
        merged = mapping.get(_MERGE_KEY)
        bases: list[Any] = merged if isinstance(merged, list) else [merged]
        if bases and all(isinstance(base, dict) for base in bases):
            del mapping[_MERGE_KEY]
            for base in bases:
                mapping = base | mapping
        return mapping


def _key(node: yaml.Node) -> Any:
    """`0` is a number and `true` a boolean, but `on` and `no` are names."""
    if not isinstance(node, yaml.ScalarNode):
        raise _problem("a key must be a plain name", node.start_mark)
    word = node.value.lower()
    is_name = node.style or (word in _WORDS and word not in ("true", "false"))
    return node.value if is_name else plain_scalar(node.value)

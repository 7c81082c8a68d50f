"""The argument values that are known to hold nothing private. All others stay on this computer."""

import importlib.machinery
import itertools
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

_STOCK_PACKAGES = ("gymnasium", "minigrid", "ale_py")
_STOCK_TEXT = re.compile(r"[\w .+-]*")  # They take no credentials, but a few take paths.
# Any other word may be a password, even one that the code compares its argument with.
_USUAL_CHOICES = re.compile(
    r"(?:(?:easy|medium|normal|hard|expert|tiny|small|large|huge|short|long|slow|fast|high|simple"
    r"|full|partial|none|auto|both|dense|sparse|shaped|binary|discrete|continuous|random|fixed"
    r"|static|dynamic|deterministic|stochastic|uniform|gaussian|linear|constant|absolute|relative"
    r"|local|global|train|eval|validation|array|vector|flat|grid|image|pixels|state|features|text"
    r"|onehot|gray|grayscale|rgb|position|velocity|torque|left|right|mean|median)(?:_|$))+",
    re.IGNORECASE,
)
_LITERAL, _QUOTED = (
    re.compile(rb"\bLiteral\[([^]]*,[^]]*)]"),
    re.compile(rb"""["']([\w .+-]+)["']"""),
)
_KEY = re.compile(r"[A-Za-z_][A-Za-z_ ]{0,28}\d{0,2}")
_SHORT_TEXT, _SHORTEST_PIN = 3, 1000
_MOST_FILES = 500
# This only narrows the rules, since YAML reads `password: 123456` as a number.
_CREDENTIAL = re.compile(
    r"(pass(word|wd|phrase|code)?|pwd|secret|token|key|credentials?|auth|pin|user_?(name)?|login)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Callee:
    """The environment or wrapper that takes the arguments."""

    packages: Sequence[str]  # That define it. A stock id may have none.
    folders: Sequence[str]  # Where those may be, besides Python's path.
    cwd: str | None

    def may_share(self, name: str, value: Any) -> bool:
        if isinstance(value, str | Path):
            return self._is_choice(name, str(value)) or self._is_data_file(str(value))
        if isinstance(value, np.ndarray):
            return self.may_share(name, value.tolist())
        if isinstance(value, Mapping):
            return all(
                (_KEY.fullmatch(str(key)) or self.may_share("", key))
                and self.may_share(name if _CREDENTIAL.search(name) else str(key), item)
                for key, item in value.items()
            )
        if isinstance(value, list | tuple):
            return all(self.may_share(name, item) for item in value)
        if isinstance(value, int):
            return abs(value) < _SHORTEST_PIN or not _CREDENTIAL.search(name)
        return value is None or isinstance(value, float)

    def _is_data_file(self, text: str) -> bool:
        """A relative path says nothing of this computer, unless it climbs out to the user's."""
        path = PureWindowsPath(text)  # It knows both kinds of separator and root.
        if path.anchor or text.startswith("~") or path.parts.count("..") > 1:
            return False
        starts = (self.cwd or ".", *self.folders)
        return any(os.path.exists(Path(start, text)) for start in starts)  # noqa: PTH110 (never raises)

    def _is_choice(self, name: str, text: str) -> bool:
        if _CREDENTIAL.search(name):
            return not text
        if len(text) <= _SHORT_TEXT and not re.search(r"[/\\~]", text):
            return True
        if all(package in _STOCK_PACKAGES for package in self.packages):
            return _STOCK_TEXT.fullmatch(text) is not None
        return _USUAL_CHOICES.fullmatch(text) is not None or text.encode() in self._declared_choices

    @cached_property
    def _declared_choices(self) -> set[bytes]:
        files = itertools.islice(self._files(), _MOST_FILES)
        lists = (found for file in files for found in _LITERAL.findall(file.read_bytes()))
        return {word for found in lists for word in _QUOTED.findall(found)}

    def _files(self) -> Iterator[Path]:
        """The packages are not imported, since that would run them."""
        for package in dict.fromkeys(self.packages):
            spec = importlib.machinery.PathFinder.find_spec(package, [*self.folders, *sys.path])
            if spec and spec.submodule_search_locations:
                for folder in spec.submodule_search_locations:
                    yield from filter(os.path.isfile, sorted(Path(folder).rglob("*.py")))
            elif spec and spec.origin and spec.origin.endswith(".py"):
                yield from filter(os.path.isfile, [Path(spec.origin)])

"""What tells one version of an environment from another: its files, and how it behaves."""

import ast
import base64
import hashlib
import sys
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from kinlore.base.tensors import Array
from kinlore.config.environment import Source
from kinlore.config.record import Record

# Another processor rounds differently, and long episodes magnify that.
_TOLERANCE, _TOLERANCE_ELSEWHERE = 1e-6, 1e-3
_MOST_TEXT_BYTES = 2**24
SUMS = 5  # Steps, then the positive and negative parts of rewards and of observations.


class File(Record):
    digest: str
    stamp: str = ""  # Its size and time. While those stay, it is not read again.


class Fingerprint(Record):
    # The studies of a workspace that make an environment alike share a number while it behaves
    # the same.
    problem: int = 0
    files: dict[str, File] = Field(default_factory=dict)  # By a name that `find_file` takes.
    packages: dict[str, str] = Field(default_factory=dict)
    arguments: str = ""  # A digest of them.
    processor: str = ""
    # float32 [episodes, 2, SUMS] in base 64: fixed episodes, summed up early and at their end.
    # NaN where one did not get so far. Empty if they do not repeat.
    sums: str = ""
    steps: int = 0  # That taking it cost.

    @property
    def episodes(self) -> Array:
        return np.frombuffer(base64.b64decode(self.sums), "<f4").reshape(-1, 2, SUMS)

    def having(self, episodes: Array) -> Self:
        sums = base64.b64encode(episodes.astype("<f4").tobytes()).decode()
        return self.model_copy(update={"sums": sums})

    def shared(self) -> Self:
        """Return what another computer may see, and can compare with its own copy."""
        files = {
            name: File(digest=file.digest)
            for name, file in self.files.items()
            if not Path(name).is_absolute()
        }
        return self.model_copy(update={"files": files, "arguments": ""})

    def plays_unlike(self, other: Self) -> bool:
        """Compare the fixed episodes, as far as both could play them."""
        count = min(len(self.episodes), len(other.episodes))
        ours, theirs, tolerance = self.episodes[:count], other.episodes[:count], _TOLERANCE
        if self.processor != other.processor:
            ours, theirs, tolerance = ours[:, 0], theirs[:, 0], _TOLERANCE_ELSEWHERE
        return bool((abs(ours - theirs) > tolerance * np.maximum(ours, theirs)).any())

    def is_made_like(self, other: Self) -> bool:
        def makings(of: Fingerprint) -> object:
            return {name: file.digest for name, file in of.files.items()}, of.packages, of.arguments

        return makings(self) == makings(other)

    def is_from_here(self, source: Source) -> bool:
        """Whether it was taken of these very files, and not of copies."""
        found = ((find_file(name, source), file) for name, file in self.files.items())
        return all(path and _stamp(path) == file.stamp for path, file in found)

    def edited_files(self, source: Source) -> list[str]:
        """Name the files that this computer has in another version."""
        found = {name: path for name in self.files if (path := find_file(name, source))}
        return [
            name
            for name, path in found.items()
            if _stamp(path) != self.files[name].stamp
            and read_file(path).digest != self.files[name].digest
        ]


def find_file(name: str, source: Source) -> Path | None:
    folders = [*source.folders, *filter(None, [source.cwd])]
    folders += sys.path if name.endswith(".py") else []
    places = [Path(name)] if Path(name).is_absolute() else [Path(f, name) for f in folders]
    return next((path for path in places if path.is_file()), None)


_read: dict[tuple[Path, str], File] = {}


def read_file(path: Path) -> File:
    if (key := (path, _stamp(path))) not in _read:
        _read[key] = File(digest=_digest(path)[:16], stamp=key[1])
    return _read[key]


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(path: Path) -> str:
    """Line endings, and a module's comments and layout, make no difference."""
    if path.stat().st_size > _MOST_TEXT_BYTES:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    data = path.read_bytes().replace(b"\r\n", b"\n")
    if path.suffix == ".py":
        try:
            data = ascii(_outline(ast.parse(data))).encode()
        except (SyntaxError, ValueError, RecursionError):
            data = b"broken " + data
    return hashlib.sha256(data).hexdigest()


def _outline(node: object) -> object:
    """As `ast.dump`, without docstrings or the empty fields that Python's versions differ in."""
    if isinstance(node, list):
        return [
            _outline(item)
            for item in node
            if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        ]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _outline(value)) for name, value in ast.iter_fields(node)]
    return type(node).__name__, [field for field in fields if field[1] not in (None, [])]

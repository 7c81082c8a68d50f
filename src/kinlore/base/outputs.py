"""Files that the user asks for. One may replace an earlier output of its kind, and nothing else."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from kinlore.base.errors import InputError
from kinlore.base.files import write_atomically

Kind = Literal[
    "agent", "app", "bench", "best", "corpus", "key", "onnx", "plot", "recording", "results",
    "schedule", "video",
]  # fmt: skip

DATABASE_FILE = "kinlore.db"
_WORKSPACE_FOLDERS = ("blobs", "boinc", "locks", "machines", "units", "uploads")
_MOST_BYTES_READ = 2**24  # A corpus file's first line holds a whole episode.
# What each kind is called, and how its files begin.
_KINDS: dict[Kind, tuple[str, bytes]] = {
    "agent": ("an exported agent", rb'(?s).{8}\{"__metadata__":\{"kinlore":"\{.*\\"agent\\":'),
    "app": ("a BOINC app", rb"(?s)PK\x03\x04.{26}build\.json"),
    "bench": ("a saved bench run", rb"name,parameters,bytes,seconds,"),
    "best": (
        "an export of best discoveries",
        rb'\{"seed": \d+, "name": |seed,name,solved,return,|>[^\n]* seed=\d+ solved=',
    ),
    "corpus": ("an exported corpus", rb'\{"[^\n]*"grew_from": '),
    "key": ("empty", rb"(?!)"),
    "onnx": ("an agent exported as ONNX", rb"(?s)\x08.\x12\x07kinlore"),
    "plot": ("a plot", rb"(?s)(\x89PNG|%PDF|<\?xml).*Matplotlib"),
    "recording": ("a GIF", rb"GIF8[79]a"),
    "results": ("a table of results", rb"group,env,study,seed,"),
    "schedule": ("a schedule", rb"generation,agent,start_env_steps,"),
    "video": ("a video that watch recorded", rb"(?s).{4}ftyp.*kinlore watch"),
}


def check_output(path: Path, kind: Kind, besides: Iterable[Path | None] = ()) -> None:
    """Refuse a path before the work that would fill it.

    `besides` are the command's inputs and its other outputs.
    """
    try:
        problem = _why_not(path, kind, besides)
    except OSError as error:
        problem = f"{error.strerror}."
    if problem:
        raise InputError(f"Cannot write {path}: {problem}")


def write_output(path: Path, kind: Kind, data: bytes) -> None:
    check_output(path, kind)
    try:
        if _is_stream(path):
            path.write_bytes(data)
        else:
            write_atomically(path.resolve(), data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _why_not(path: Path, kind: Kind, besides: Iterable[Path | None]) -> str | None:
    if _is_stream(path):
        return None
    real = Path(os.path.realpath(path))
    if real.is_symlink():
        return "it is a link that leads to itself."
    if real.is_dir():
        return "it is a folder. Name a file."
    if not real.parent.is_dir():
        return f"the folder {real.parent if path.is_symlink() else path.parent} does not exist."
    if workspace := workspace_owning(real):
        return f"the workspace {workspace} keeps its own files there. Choose another name."
    for other in filter(None, besides):
        both_exist = real.exists() and other.exists()
        if real.samefile(other) if both_exist else str(real) == os.path.realpath(other):
            return f"this command also uses that file, as {other}. Choose another name."
    if real.exists():
        name, beginning = _KINDS[kind]
        with real.open("rb") as file:
            data = file.read(_MOST_BYTES_READ)
        if data and not re.match(beginning, data):
            return f"it exists, and is not {name}. Choose another name, or remove it first."
        if not os.access(real, os.W_OK):
            return "it is read-only."
    if not os.access(real.parent, os.W_OK):
        return f"the folder {real.parent} is read-only."
    return None


def _is_stream(path: Path) -> bool:
    """A pipe or a terminal holds nothing to lose, and must not be renamed over."""
    return path.is_fifo() or path.is_char_device()


def workspace_owning(file: Path) -> Path | None:
    if re.fullmatch(rf"{re.escape(DATABASE_FILE)}(-wal|-shm|-journal)?", file.name.lower()):
        return file.parent
    for folder in file.parents:
        if folder.name.lower() in _WORKSPACE_FOLDERS and (folder.parent / DATABASE_FILE).exists():
            return folder.parent
    return None

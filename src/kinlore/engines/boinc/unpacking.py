"""Keep a whole, unpacked copy of the app beside its archive, for all tasks to share."""

import contextlib
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

_SUFFIX = ".unpacked"
_PIECE_BYTES = 4 * 2**20


def unpacked(archive: Path, pulse: Callable[[], None]) -> Path:
    """Write each file that is missing or damaged. `pulse` is called many times a second."""
    folder, lock = archive.with_suffix(_SUFFIX), FileLock(archive.with_name("unpacking.lock"))
    while not lock.is_locked:
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=0.1)
        pulse()
    try:
        # The client deletes an archive once no task needs it, but knows nothing of its copy.
        for old in archive.parent.glob(f"*{_SUFFIX}"):
            if not old.with_suffix(archive.suffix).exists():
                shutil.rmtree(old, ignore_errors=True)
        with zipfile.ZipFile(archive) as contents:
            for entry in contents.infolist():
                if not _is_whole(folder / entry.filename, entry, pulse):
                    _extract(contents, entry, folder, pulse)
    finally:
        lock.release()
    return folder


def _mode(entry: zipfile.ZipInfo) -> int:
    return 0o755 if entry.external_attr >> 16 & 0o100 else 0o644


def _is_whole(path: Path, entry: zipfile.ZipInfo, pulse: Callable[[], None]) -> bool:
    checksum = 0
    try:
        path.chmod(_mode(entry))
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                checksum = zlib.crc32(piece, checksum)
                pulse()
    except OSError:
        return False
    return checksum == entry.CRC


def _extract(
    contents: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: Path, pulse: Callable[[], None]
) -> None:
    """Under another name first, since a running task may have the damaged file open."""
    path, partial = folder / entry.filename, folder / ".partial"
    path.parent.mkdir(parents=True, exist_ok=True)
    with contents.open(entry) as source, partial.open("wb") as target:
        while piece := source.read(_PIECE_BYTES):
            target.write(piece)
            pulse()
    partial.chmod(_mode(entry))
    partial.replace(path)

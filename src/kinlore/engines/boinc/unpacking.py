"""Keep a whole, unpacked copy of the app beside its archive, for all tasks to share."""

import contextlib
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from kinlore.base.platform.windows import once_closed

_SUFFIX = ".unpacked"
_PIECE_BYTES = 4 * 2**20
# Windows allows 259 characters. This leaves 110 for the project's folder, which by default is
# C:\ProgramData\BOINC\projects\ and the URL.
LONGEST_PATH = 130


def unpacked(archive: Path, pulse: Callable[[], None]) -> Path:
    """Write each file that is missing or damaged. `pulse` waits while the task is suspended."""
    folder, lock = _folder_of(archive), FileLock(archive.with_name("unpacking.lock"))
    # The client deletes an archive once no task needs it, but knows nothing of its copy.
    copies = set(archive.parent.glob(f"*{_SUFFIX}"))
    for old in copies - set(map(_folder_of, archive.parent.glob(f"*{archive.suffix}"))):
        shutil.rmtree(old, ignore_errors=True)
    with zipfile.ZipFile(archive) as contents:
        for entry in contents.infolist():
            if not _is_whole(path := folder / entry.filename, entry, pulse):
                with _holding(lock, pulse):
                    if not _is_whole(
                        path, entry, lambda: None
                    ):  # Another task may have been first.
                        _extract(contents, entry, folder)
    return folder


def _folder_of(archive: Path) -> Path:
    """An archive's name ends in its checksum."""
    return archive.with_name(archive.stem[-8:] + _SUFFIX)


@contextlib.contextmanager
def _holding(lock: FileLock, pulse: Callable[[], None]) -> Iterator[None]:
    """A task never waits while it has the lock, so one that is suspended holds no other up."""
    while not lock.is_locked:
        pulse()
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=0.1)
    try:
        yield
    finally:
        lock.release()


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


def _extract(contents: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: Path) -> None:
    """Under another name first, since a running task may have the damaged file open."""
    path, partial = folder / entry.filename, folder / ".partial"
    path.parent.mkdir(parents=True, exist_ok=True)
    with contents.open(entry) as source, partial.open("wb") as target:
        shutil.copyfileobj(source, target, _PIECE_BYTES)
    partial.chmod(_mode(entry))
    once_closed(lambda: partial.replace(path))

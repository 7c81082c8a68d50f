"""Which files kinlore made. Any folder can be a workspace, so others may lie among them."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from kinlore.base.files import discard
from kinlore.units.kinds import KINDS

EVENTS_FILE = "events.out.tfevents.kinlore"
_BLOB = r"[0-9a-f]{64}|\.[0-9a-f]{48,64}\.[0-9a-f]{8}\.partial"
_TASK_FILE = r"[0-9]+\.(in|out)|\.[0-9]+\.in\.[0-9a-f]{8}\.partial"
_KIND = f"({'|'.join(KINDS)})"
_UNIT = f"last-{_KIND}|{_KIND}-[0-9]+"


def blobs_in(folder: Path) -> list[Path]:
    return [file for file in _named(folder, _BLOB) if file.is_file()]


def blob_stores_in(folder: Path) -> list[Path]:
    """Return the folders of `blobs/` or `uploads/` that hold a study's or an attempt's files."""
    return [blobs for blobs in _named(folder, "[1-9][0-9]*") if blobs_in(blobs)]


def task_files(workspace: Path) -> list[Path]:
    return _named(workspace / "boinc" / "tasks", _TASK_FILE)


def unit_folders(study_folder: Path) -> list[Path]:
    return [folder for folder in _named(study_folder, _UNIT) if not folder.is_symlink()]


def event_files(workspace: Path) -> list[Path]:
    return sorted(workspace.glob(f"tensorboard/*/{EVENTS_FILE}"))


def project_files(workspace: Path) -> list[Path]:
    """Return the BOINC project's keys, secret and apps."""
    keys = _named(workspace / "boinc", r"private-key\.pem|public-key\.txt|secret")
    return keys + _named(workspace / "boinc" / "apps", r"kinlore_[a-z]+_[0-9a-f]{16}(\.zip|\.exe)?")


def bench_runs(workspace: Path) -> list[Path]:
    return _named(workspace / "bench", r"[0-9]{4}-[0-9-]+\.csv")


def numbered_files(workspace: Path) -> list[Path]:
    """Return the files that are named after rows, and so belong to one database alone."""
    blob_stores = blob_stores_in(workspace / "blobs") + blob_stores_in(workspace / "uploads")
    return [file for blobs in blob_stores for file in blobs_in(blobs)] + task_files(workspace)


def remove(files: Iterable[Path], folder: Path) -> None:
    """Remove files, and then their folder if they were all that it held."""
    for file in files:
        discard(file)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _named(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if re.fullmatch(pattern, entry.name))
    except (FileNotFoundError, NotADirectoryError):
        return []

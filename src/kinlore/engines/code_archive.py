"""The user's modules as one archive, for nodes that share no disk with the driver."""

import io
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from kinlore.base.errors import InputError
from kinlore.base.sizes import MB, size

MOST_BYTES = 100 * MB


def pack_code(folders: Sequence[str], imported: Collection[str]) -> bytes:
    """Take each folder's own modules, and the whole of each package there that was imported."""
    buffer, total = io.BytesIO(), 0
    packages = sorted({name.partition(".")[0] for name in imported})
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for number, folder in enumerate(map(Path, folders)):
            for file in _files(folder, packages):
                if (total := total + file.stat().st_size) > MOST_BYTES:
                    raise InputError(
                        f"Your code in {folder} is over the {size(MOST_BYTES)} that is sent to "
                        "Ray's nodes. Move its data out, or install it on every node."
                    )
                archive.write(file, f"{number}/{file.relative_to(folder).as_posix()}")
    return buffer.getvalue()


def unpack_code(packed: bytes, target: Path) -> tuple[str, ...]:
    """Return the folders to import from."""
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(target)
    return tuple(map(str, sorted(target.glob("*"), key=lambda folder: int(folder.name))))


def _files(folder: Path, packages: Sequence[str]) -> Iterator[Path]:
    found = {*folder.glob("*.py")}
    for package in packages:
        found |= {*folder.glob(f"{package}.*"), *(folder / package).rglob("*")}
    for file in sorted(found):
        parts = file.relative_to(folder).parts
        if file.is_file() and not any(p.startswith(".") or p == "__pycache__" for p in parts):
            yield file

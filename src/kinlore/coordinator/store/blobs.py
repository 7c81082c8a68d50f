"""Files by content hash. Each study has a blob store, so cleaning one cannot touch another's."""

import contextlib
import errno
from collections.abc import Iterable
from pathlib import Path

from kinlore.base.errors import WorkError
from kinlore.base.files import content_hash, write_atomically
from kinlore.coordinator.store import own_files


class LostBlob(WorkError):
    def __init__(self, file: Path, fault: str) -> None:
        super().__init__(
            f"The workspace's file {file} is {fault}. Copy it back from a backup, or resume the "
            "study, which goes on from the files that are sound.",
            "corrupt_file",
        )
        self.fault = fault


class BlobStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def put(self, data: bytes, *, sync: bool = True) -> str:
        blob = content_hash(data)
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / blob, data, sync=sync)
        return blob

    def get(self, blob: str) -> bytes:
        try:
            data = (self.path / blob).read_bytes()
        except FileNotFoundError:
            raise LostBlob(self.path / blob, "missing") from None
        except OSError as error:
            if error.errno != errno.EIO:  # Any other says nothing of the file's contents.
                raise
            raise LostBlob(self.path / blob, "unreadable") from None
        if content_hash(data) != blob:
            raise LostBlob(self.path / blob, "damaged")
        return data

    def fault(self, blob: str) -> str | None:
        """Return what is wrong with a blob, if anything."""
        try:
            self.get(blob)
        except LostBlob as lost:
            return lost.fault
        return None

    def restore(self, blob: str, files: Iterable[Path]) -> bool:
        """Return whether one of these files held the blob."""
        for file in files:
            with contextlib.suppress(OSError):
                if content_hash(data := file.read_bytes()) == blob:
                    self.put(data)
                    return True
        return False

    def size(self, without: str | None, least_each: int) -> int:
        total = 0
        for file in own_files.blobs_in(self.path):
            with contextlib.suppress(FileNotFoundError):
                total += 0 if file.name == without else max(file.stat().st_size, least_each)
        return total

    def remove(self) -> None:
        own_files.remove(own_files.blobs_in(self.path), self.path)

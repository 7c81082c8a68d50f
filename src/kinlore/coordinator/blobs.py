"""Files by content hash. Each study has a shelf, so cleaning one cannot touch another's."""

import contextlib
import shutil
from collections.abc import Container
from pathlib import Path

from kinlore.base.errors import WorkError
from kinlore.base.files import content_hash, write_atomically


class Shelf:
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
            raise WorkError(
                f"The workspace's file {self.path / blob} is missing.", "corrupt_file"
            ) from None
        if content_hash(data) != blob:
            raise WorkError(f"The workspace's file {self.path / blob} is damaged.", "corrupt_file")
        return data

    def keep_only(self, blobs: Container[str]) -> None:
        for file in self.path.glob("*"):
            if file.name not in blobs:
                file.unlink(missing_ok=True)

    def size(self, without: str | None, least_each: int) -> int:
        total = 0
        for file in self.path.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                total += 0 if file.name == without else max(file.stat().st_size, least_each)
        return total

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

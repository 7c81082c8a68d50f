"""A unit as a folder: `conf.yaml`, `inputs/` by content hash, and `output/`."""

import contextlib
import json
import math
import os
import re
import shutil
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kinlore.base.errors import InputError, WorkError, refuse_newer
from kinlore.base.files import content_hash, discard, write_atomically
from kinlore.base.platform.windows import once_closed
from kinlore.base.tensors import Array, pack, unpack
from kinlore.base.text import read_text
from kinlore.config.yaml_text import parse_yaml, to_yaml
from kinlore.units.conf import UNIT_FORMAT, UnitConf
from kinlore.units.kinds import read_result
from kinlore.units.kinds.base import Manifest

_MAX_CONF_BYTES = 16 * 2**20
# How `pack` begins a file, less an exported agent, which the user may have put here.
_OWN_FILE = re.compile(rb'(?s).{8}\{"__metadata__":\{"kinlore":"(?!\{\\"agent\\")')
# These change no unit's work, so its checkpoints outlast a resume with other values.
_STUDY_LIMIT = re.compile(rb"(?m)^  (stop_at|max_seconds|open_budget): .*\n")
_HEADING = "# One unit of a kinlore study. Run it with: kinlore unit run THIS_FOLDER\n"


class UnitFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "log.txt"
        self.output = path / "output"
        self.checkpoints = path / "checkpoints"
        self._conf = path / "conf.yaml"
        self._manifest = self.output / "manifest.json"

    def fill(self, conf: UnitConf, fetch: Callable[[str], bytes]) -> None:
        """Lay the unit out, keeping the checkpoints of an earlier attempt at the same unit."""
        entries = (_entry_text(json.dumps({key: value})) for key, value in conf.plain().items())
        text = (_HEADING + "".join(entries)).encode()
        if not self._conf.is_file() or self._conf_hash() != _identity(text):
            shutil.rmtree(self.path, ignore_errors=True)
        (self.path / "inputs").mkdir(parents=True, exist_ok=True)
        for blob in dict.fromkeys(conf.task.inputs()):
            (self.path / "inputs" / blob).write_bytes(fetch(blob))
        self._conf.write_bytes(text)
        discard(self.log)
        self.clear_output()

    def read_conf(self) -> UnitConf:
        if not self._conf.is_file():
            raise InputError(f"{self.path} is not a unit: it has no conf.yaml.")
        document = _parse_conf(read_text(self._conf, _MAX_CONF_BYTES), str(self._conf))
        found = document.get("format") if isinstance(document, dict) else None
        refuse_newer(f"The unit {self._conf}", found, UNIT_FORMAT)
        try:
            return UnitConf.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise InputError(f"{self._conf}: {key}: {first['msg']}.") from None

    def _conf_hash(self) -> str:
        return _identity(self._conf.read_bytes())

    def read_input(self, blob: str) -> bytes:
        return _read_checked(self.path / "inputs" / blob, blob)

    def write_checkpoint(
        self, name: str, arrays: Mapping[str, Array], header: Mapping[str, Any],
        most_bytes: float = math.inf,
    ) -> bool:  # fmt: skip
        """Return whether it was small enough to be written."""
        data = pack(arrays, {**header, "conf": self._conf_hash()})
        if len(data) > most_bytes:
            return False
        self.checkpoints.mkdir(exist_ok=True)
        write_atomically(self.checkpoints / name, data)
        return True

    def read_checkpoint(self, name: str) -> tuple[dict[str, Array], dict[str, Any]]:
        """Raise ValueError if it is missing, damaged or another unit's."""
        try:
            arrays, header = unpack((self.checkpoints / name).read_bytes())
        except FileNotFoundError:
            raise ValueError("it is missing") from None
        if header.pop("conf") != self._conf_hash():
            raise ValueError("it is another unit's")
        return arrays, header

    def read_output(self, name: str, manifest: Manifest) -> bytes:
        return _read_checked(self.output / name, manifest.files[name])

    def clear_output(self) -> None:
        once_closed(lambda: self._manifest.unlink(missing_ok=True))
        _remove_own_files(self.output)
        self.output.mkdir(exist_ok=True)

    def check_can_run(self) -> None:
        """Refuse a folder in which running would fail, or replace the user's own file."""
        self.read_conf()
        if not os.access(self.path, os.W_OK):
            raise InputError(f"{self.path} is read-only. Copy the unit, and run the copy.")
        if self.is_finished and b'"files"' not in (self._manifest.read_bytes() or b'"files"'):
            raise InputError(f"{self._manifest} is not a unit's, and would be replaced. Move it.")

    def write_output(self, name: str, data: bytes) -> dict[str, str]:
        """Return the file's entry for the manifest."""
        (self.output / name).write_bytes(data)
        return {name: content_hash(data)}

    def finish(self, manifest: Manifest) -> None:
        write_atomically(self._manifest, manifest.model_dump_json(indent=1).encode(), sync=False)
        _remove_own_files(self.checkpoints)

    @property
    def is_finished(self) -> bool:
        return self._manifest.is_file()

    def read_manifest(self) -> Any:
        """Return it as its kind's own type of result."""
        try:
            document = json.loads(self._manifest.read_bytes())
            kind = document.get("kind") or self.read_conf().task.kind  # It has one since format 3.
            return read_result(document | {"kind": kind})
        except (OSError, ValueError, AttributeError):
            raise WorkError(
                f"The unit left no complete {self._manifest}.", "corrupt_file"
            ) from None


def _remove_own_files(folder: Path) -> None:
    """A unit may be run from a folder that has an `output/` or `checkpoints/` of the user's."""
    for file in folder.glob("*"):
        with contextlib.suppress(OSError):
            if file.suffix == ".safetensors":
                with file.open("rb") as opened:
                    is_own = bool(_OWN_FILE.match(opened.read(64)))
            else:
                is_own = file.name == "shared.bin" or file.match(".*.safetensors.*.partial")
            if is_own:
                file.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()


@lru_cache(maxsize=64)
def _entry_text(entry: str) -> str:
    """Most of a conf is the same for all units of a study, and YAML is slow to write and read."""
    return to_yaml(json.loads(entry))


@lru_cache(maxsize=8)
def _parse_common(text: str) -> Any:
    return parse_yaml(text, "", own=True)


def _parse_conf(text: str, origin: str) -> Any:
    start = text.find("\nsettings:\n") + 1
    with contextlib.suppress(InputError):  # An edited conf may not come apart there.
        own, common = parse_yaml(text[:start], origin, own=True), _parse_common(text[start:])
        if isinstance(own, dict) and isinstance(common, dict) and own.keys().isdisjoint(common):
            return own | common
    return parse_yaml(text, origin, own=True)


def _identity(conf: bytes) -> str:
    return content_hash(_STUDY_LIMIT.sub(b"", conf.partition(b"\nneeds:")[0]))


def _read_checked(path: Path, expected: str) -> bytes:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise WorkError(f"The unit's file {path} is missing.", "corrupt_file") from None
    if content_hash(data) != expected:
        raise WorkError(f"The unit's file {path} is damaged.", "corrupt_file")
    return data

"""A study's generations as TensorBoard events. The database is the record; this is a copy.

The few bytes of the format are written here, since importing TensorBoard's own writer costs every
`train` as much as importing NumPy does.
"""

import contextlib
import functools
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kinlore.coordinator.reports.status import GenerationRecord
from kinlore.coordinator.store.own_files import EVENTS_FILE

# Protocol Buffers' keys for the fields of an Event, and of the Summary and Values in it.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY = b"\x09", b"\x10", b"\x1a", b"\x2a"
_VALUE, _TAG, _SIMPLE_VALUE = b"\x0a", b"\x0a", b"\x15"


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._file = folder / EVENTS_FILE
        self.written = 0
        self._is_begun = False
        self.add([])

    def add(self, generations: Sequence[GenerationRecord]) -> None:
        """If another program has locked the file, as on Windows, `written` stays behind."""
        # Written anew on each start, so that a kill leaves neither a gap nor a repeat. In place,
        # since Windows cannot replace a file that TensorBoard has open.
        mode = "ab" if self._is_begun else "wb"
        with contextlib.suppress(PermissionError), self._file.open(mode) as file:
            if not self._is_begun:
                file.write(_record(_field(_FILE_VERSION, b"brain.Event:2")))
                self._is_begun = True
            for generation in generations:
                file.write(_record(_event(generation)))
                self.written = generation.number


def _event(generation: GenerationRecord) -> bytes:
    with np.errstate(over="ignore"):  # What float32 cannot hold is shown as infinite.
        values = [
            _field(
                _VALUE, _field(_TAG, tag.encode()) + _SIMPLE_VALUE + np.array(v, "<f4").tobytes()
            )
            for tag, v in generation.scalars.items()
        ]
    time, step = struct.pack("<d", generation.closed_at), _varint(generation.env_steps)
    return _WALL_TIME + time + _STEP + step + _field(_SUMMARY, b"".join(values))


def _field(key: bytes, data: bytes) -> bytes:
    return key + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _record(data: bytes) -> bytes:
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as in a TFRecord."""
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@functools.cache
def _crc_table() -> list[int]:
    table = np.arange(256)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * 0x82F63B78
    return table.tolist()

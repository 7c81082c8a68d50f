"""Records that Python hands to a kernel, which sees each of their arrays as a bare pointer.

A record is a NamedTuple of ints, floats, the arrays below, records and sequences of records.
"""

import array
import functools
import struct
from collections.abc import Sequence
from typing import Annotated, Any, get_args, get_origin

import numpy as np

from kinlore.base.tensors import Array

Floats = Annotated[Array, "float32"]
Doubles = Annotated[Array, "float64"]
Ints = Annotated[Array, "int32"]
Longs = Annotated[Array, "int64"]
Bytes = Annotated[Array, "uint8"]
ABSENT: Any = None  # For an array that the kernel will not read.
_dtype = functools.cache(np.dtype)


@functools.cache
def field_types(record: Any) -> list[tuple[Any, Any]]:
    """Return each field's kind, with the type of what it points to if it is a pointer."""
    hints = record.__annotations__.values()
    return [
        (get_origin(hint), get_args(hint)[-1]) if get_origin(hint) else (hint, None)
        for hint in hints
    ]


class Packed:
    """Records as C structs of 8-byte fields. It keeps alive all that they point to.

    It can stand for a sequence of records in another, which then need not pack them again.
    """

    def __init__(self, *records: tuple[Any, ...]) -> None:
        self._kept: list[object] = []
        self.address = self._point_to(records)

    def _point_to(self, records: Sequence[tuple[Any, ...]]) -> int:
        words = array.array("q", [word for record in records for word in self._words(record)])
        self._kept.append(words)
        return words.buffer_info()[0]

    def _words(self, record: tuple[Any, ...]) -> list[int]:
        words = []
        for value, (kind, element) in zip(record, field_types(type(record)), strict=True):
            if kind is int or value is None:
                words.append(value or 0)
            elif kind is float:
                words += struct.unpack("q", struct.pack("d", value))
            elif kind is Annotated:
                if value.dtype != _dtype(element) or not value.flags.c_contiguous:
                    raise TypeError(f"{type(record).__name__} needs contiguous {element}")
                self._kept.append(value)
                words.append(value.ctypes.data)
            elif isinstance(value, Packed):
                self._kept.append(value)
                words.append(value.address)
            elif kind is Sequence:
                words.append(self._point_to(value))
            else:
                words += self._words(value)
        return words

"""Load the compiler's machine code without LLVM, on x86-64 Linux and Windows.

On both it is an ELF object in the large code model, so every reference in it is a whole address.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kinlore.base.errors import WorkError
from kinlore.base.platform import machine_code

# An entry point takes the address of a `Packed` record and two integers, and returns an integer.
Library = dict[str, Callable[[int, int, int], int]]
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

_HEADER = struct.Struct("<4s14xH20xQ12xH")
_SECTION, _SYMBOL, _RELOCATION = struct.Struct("<4xIQ8xQQII16x"), "<I2xHQ8x", "<QIIq"
_ELF, _X86_64, _WHOLE_ADDRESS = b"\x7fELF", 62, 1
_DATA, _SYMBOLS, _RELOCATIONS, _ZEROS = 1, 2, 4, 8  # Kinds of section.
_LOADED, _CODE = 2, 4  # Their flags.


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    applies_to: int

    def of(self, code: bytes) -> bytes:
        return code[self.offset : self.offset + self.size]


def entry_points(address_of: Callable[[str], int], names: Sequence[str]) -> Library:
    return {name: _SIGNATURE(address_of(f"kinlore_{name}")) for name in names}


def link(code: bytes, names: Sequence[str]) -> Library:
    magic, machine, table, count = _HEADER.unpack_from(code)
    if (magic, machine) != (_ELF, _X86_64):
        raise WorkError("The kernels' machine code is not an ELF object for x86-64.")
    entries = _SECTION.iter_unpack(code[table : table + count * _SECTION.size])
    sections = [_Section(*entry) for entry in entries]
    places = _place(code, sections)
    symbols = _symbols(code, sections, places)
    for section in sections:
        if section.kind == _RELOCATIONS and section.applies_to in places:
            for offset, kind, symbol, addend in struct.iter_unpack(_RELOCATION, section.of(code)):
                if kind != _WHOLE_ADDRESS:
                    raise WorkError(f"The kernels need a relocation of the unknown type {kind}.")
                reference = ctypes.c_uint64.from_address(places[section.applies_to] + offset)
                reference.value = symbols[symbol][1] + addend
    for index, place in places.items():
        if sections[index].flags & _CODE:
            machine_code.make_runnable(place, sections[index].size)
    return entry_points(dict(symbols).__getitem__, names)


def _place(code: bytes, sections: list[_Section]) -> dict[int, int]:
    """Each gets pages of its own. No kernel raises, so the tables for unwinding are left out."""
    places = {}
    for index, section in enumerate(sections):
        if section.kind in (_DATA, _ZEROS) and section.flags & _LOADED and section.size:
            places[index] = machine_code.allocate(section.size)
            if section.kind == _DATA:
                ctypes.memmove(places[index], section.of(code), section.size)
    return places


def _symbols(
    code: bytes, sections: list[_Section], places: dict[int, int]
) -> list[tuple[str, int]]:
    (table,) = (section for section in sections if section.kind == _SYMBOLS)
    names, symbols = sections[table.link].of(code), []
    for start, section, offset in struct.iter_unpack(_SYMBOL, table.of(code)):
        name = names[start : names.index(0, start)].decode()
        if name and not section:
            symbols.append((name, machine_code.c_function(name)))
        else:
            symbols.append((name, places.get(section, 0) + offset))
    return symbols

"""Memory that can be run, and the C library's functions, on x86-64 Linux and Windows."""

import contextlib
import ctypes
import itertools
import mmap
import sys
import sysconfig
from pathlib import Path

from kinlore.base.errors import WorkError
from kinlore.base.platform import windows

IS_SUPPORTED = sysconfig.get_platform() in ("linux-x86_64", "win-amd64") and sys.maxsize > 2**32
FORBIDDEN = "This system forbids code that is compiled at run time."
# On Windows a function with a large frame first calls ntdll's `__chkstk`.
_C_LIBRARIES = ("ucrtbase", "ntdll") if sys.platform == "win32" else ("libm.so.6",)
_kept: list[mmap.mmap] = []


def processor() -> str:
    """Return its model and features, as Linux lists them. Elsewhere only LLVM can tell them."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first = itertools.takewhile(str.strip, file)
        facts = [line for line in first if line.startswith(("cpu family", "model", "flags"))]
        return "".join(facts) if IS_SUPPORTED and sys.platform == "linux" else ""
    return ""


def allocate(size: int) -> int:
    """Return the address of whole pages of zeros, which last as long as the process."""
    if sys.platform == "win32":
        return windows.allocate(size)
    _kept.append(memory := mmap.mmap(-1, size, mmap.MAP_PRIVATE))
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def make_runnable(address: int, size: int) -> None:
    """They can then no longer be written."""
    if sys.platform == "win32":
        allowed = windows.make_runnable(address, size)
    else:
        pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
        allowed = not ctypes.CDLL(None).mprotect(*pages, mmap.PROT_READ | mmap.PROT_EXEC)
    if not allowed:
        raise WorkError(FORBIDDEN)


def c_function(name: str) -> int:
    for library in _C_LIBRARIES:
        with contextlib.suppress(AttributeError):
            return ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value or 0
    raise WorkError(f"The C library has no function {name}.")

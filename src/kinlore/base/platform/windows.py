"""What only Windows needs. It imports little, since the BOINC launcher uses it."""

import ctypes
import sys
import time
from collections.abc import Callable

_PATIENCE_SECONDS, _RETRY_SECONDS = 5.0, 0.05
_FILE_MAP_WRITE = 0x2
_SET_QUOTA_AND_TERMINATE = 0x101
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000
_COMMIT_AND_RESERVE, _READ_AND_WRITE, _READ_AND_EXECUTE = 0x3000, 0x4, 0x20


def once_closed(change: Callable[[], object]) -> None:
    """Windows cannot rename or remove an open file, and virus scanners open every new one."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS * (sys.platform == "win32")
    while True:
        try:
            change()
            return
        except PermissionError:
            if time.monotonic() >= give_up_at:
                raise
        time.sleep(_RETRY_SECONDS)


def open_shared_memory(name: str, size: int) -> memoryview | None:
    """Unlike `mmap`, this never creates it."""
    mapping = _call("OpenFileMappingW", _FILE_MAP_WRITE, False, name)
    address = mapping and _call("MapViewOfFile", mapping, _FILE_MAP_WRITE, 0, 0, size)
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B") if address else None


def tie_to_this_process(pid: int) -> Callable[[], object]:
    """End a process and its descendants, even if suspended, when this ends or calls the result."""
    job, process = (
        _call("CreateJobObjectW", 0, 0),
        _call("OpenProcess", _SET_QUOTA_AND_TERMINATE, 0, pid),
    )
    limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, whose fifth is flags.
    limits[4] = _KILL_ON_JOB_CLOSE
    address, size = ctypes.addressof(limits), ctypes.sizeof(limits)
    _call("SetInformationJobObject", job, _EXTENDED_LIMITS, address, size)
    _call("AssignProcessToJobObject", job, process)
    _call("CloseHandle", process)
    return lambda: _call("CloseHandle", job)


def allocate(size: int) -> int:
    if address := _call("VirtualAlloc", 0, size, _COMMIT_AND_RESERVE, _READ_AND_WRITE):
        return address
    raise MemoryError


def make_runnable(address: int, size: int) -> bool:
    before = ctypes.c_uint32()  # It stays 0 if the call fails.
    _call("VirtualProtect", address, size, _READ_AND_EXECUTE, ctypes.addressof(before))
    return bool(before.value)


def _call(name: str, *arguments: int | str) -> int:
    """Every number goes and comes at a pointer's width."""
    function = ctypes.WinDLL("kernel32")[name]  # type: ignore[attr-defined, unused-ignore]
    function.restype = ctypes.c_size_t
    return function(*(a if isinstance(a, str) else ctypes.c_size_t(a) for a in arguments))

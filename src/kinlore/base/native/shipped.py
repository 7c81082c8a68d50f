"""The kernels that a BOINC app carries as machine code, in place of Numba and LLVM."""

from collections.abc import Sequence
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from kinlore.base.native.linker import Library, link

FOLDER = Path(__file__).with_name("machine_code")  # Only an app has it.
_SSE4 = "+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt"  # NumPy itself needs as much.
# The processors that the kernels are compiled for, in LLVM's words.
TARGETS = {"sse4": ("x86-64", _SSE4), "avx2": ("x86-64", f"{_SSE4},+avx,+avx2,+fma")}


def file_name(source: str, target: str) -> str:
    return f"{source}.{target}.o"


def load(source: str, names: Sequence[str]) -> Library:
    """NumPy's list also says whether the system lets a program use those registers."""
    target = "avx2" if __cpu_features__["AVX2"] and __cpu_features__["FMA3"] else "sse4"
    return link((FOLDER / file_name(source, target)).read_bytes(), names)

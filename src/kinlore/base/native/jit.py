"""What kernels are written with. They allocate nothing, raise nothing and check no index."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic

_OPTIONS: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel: Callable[[Any], Any] = numba.njit(**_OPTIONS)
instruction: Callable[[Any], Any] = intrinsic


@instruction
def at(_: Any, pointer: Any, index: Any) -> Any:
    """Return `pointer[index:]`."""
    return pointer(pointer, types.int64), lambda _, builder, __, to: builder.gep(to[0], to[1:])

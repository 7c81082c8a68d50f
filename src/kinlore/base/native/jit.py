"""What kernels are written with. They allocate nothing, raise nothing and check no index."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_OPTIONS: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel: Callable[[Any], Any] = numba.njit(**_OPTIONS)
instruction: Callable[[Any], Any] = intrinsic


@instruction
def at(_: Any, pointer: Any, index: Any) -> Any:
    """Return `pointer[index:]`."""
    return pointer(pointer, types.int64), lambda _, builder, __, to: builder.gep(to[0], to[1:])


@instruction
def copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy `size` elements."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cgutils.raw_memcpy(builder, *values, target.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.none(target, target, types.int64), lower


@instruction
def call(_: Any, address: Any, job: Any, first: Any, second: Any) -> Any:
    """Call an entry point of another library."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = values[0].type
        function = builder.inttoptr(values[0], ir.FunctionType(word, [word] * 3).as_pointer())
        return builder.call(function, values[1:])

    return types.int64(*[types.int64] * 4), lower

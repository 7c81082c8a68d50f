"""The program that compiles kernels, and writes their machine code to its parent's pipe.

Its result needs nothing of Numba, which costs a second and 100 MB in each process that loads it.
"""

import functools
import importlib
import os
from collections.abc import Sequence
from typing import Annotated, Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types

from kinlore.base.native.loader import target_machine
from kinlore.base.native.records import field_types
from kinlore.base.platform import child, system
from kinlore.base.subproc import write_message


@functools.cache
def _numba_type(record: Any) -> Any:
    def of_field(kind: Any, element: Any) -> Any:
        if kind is Annotated:
            return types.CPointer(getattr(types, element))
        if kind is Sequence:
            return types.CPointer(_numba_type(element))
        return {int: types.int64, float: types.float64}.get(kind) or _numba_type(kind)

    return types.NamedTuple([of_field(*field) for field in field_types(record)], record)


def _module(name: str, function: Any) -> Any:
    record, *_ = function.py_func.__annotations__.values()
    signature = types.int64(types.CPointer(_numba_type(record)), types.int64, types.int64)
    compiled = numba.cfunc(signature, error_model="numpy")(lambda job, a, b: function(job[0], a, b))
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = f"kinlore_{name}"
    return module


def compile_kernels(cpu: str, features: str, source: str, *names: str) -> bytes:
    functions = vars(importlib.import_module(source))
    whole, *others = (_module(name, functions[name]) for name in names)
    for module in others:
        whole.link_in(module)
    # No kernel raises, so Numba's calls to report an exception are never made.
    for name in [own.name for own in whole.functions if own.name.startswith(("numba_", "Py"))]:
        whole.link_in(llvm.parse_assembly(f"define void @{name}() {{ unreachable }}"))
    for value in (*whole.functions, *whole.global_variables):
        if not value.is_declaration and not value.name.startswith("kinlore_"):
            value.linkage = "internal"
    machine, tuning = target_machine(cpu, features), llvm.create_pipeline_tuning_options(3)
    tuning.loop_vectorization, tuning.slp_vectorization = False, True
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(whole, builder)
    return machine.emit_object(whole)


if __name__ == "__main__":
    system.die_with_parent()
    _, replies = child.take_pipes()
    cpu = os.environ["NUMBA_CPU_NAME"], os.environ["NUMBA_CPU_FEATURES"]
    code = compile_kernels(*cpu, *os.environ["KINLORE_KERNELS"].split())
    write_message(replies, {"code": np.frombuffer(code, np.uint8)}, {})

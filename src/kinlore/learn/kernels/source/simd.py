"""Vectors of float32 for Numba, so that speed and rounding do not hang on an optimiser's choices.

A vector fills two of the CPU's registers, and takes Python's operators. `a * b + c` is fused
where the CPU can do that.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from kinlore.base.native.jit import instruction

Vector = Any
_FEATURES = (numba.config.CPU_FEATURES or "").split(",")
HALF = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
LANES = 2 * HALF
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.ir_type = ir.VectorType(element, lanes)
        super().__init__(str(self.ir_type))


register_model(_VectorType)(lambda manager, own: models.PrimitiveModel(manager, own, own.ir_type))
_WHOLE, _HALF = _VectorType(_FLOAT, LANES), _VectorType(_FLOAT, HALF)
_FLAGS = _VectorType(ir.IntType(1), LANES)


def _indices(indices: Any) -> Any:
    indices = list(indices)
    return ir.Constant(ir.VectorType(_INT, len(indices)), indices)


def _repeat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, _indices([0] * lanes))


def _operation(result: Any, emit: Callable[..., Any], like: Any = None) -> Any:
    """Return Numba's way to call `emit(builder, *values)`. Numbers become vectors `like` that."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def widened(value: Any, kind: Any) -> Any:
            if like is None or not isinstance(kind, types.Number):
                return value
            number = context.cast(builder, value, kind, types.float32)
            return _repeat(builder, number, like.ir_type.count)

        made = emit(builder, *map(widened, values, signature.args))
        return context.get_dummy_value() if result is types.none else made

    return lower


def _operator(function: Any, emit: Callable[..., Any], result: Any = None) -> None:
    def vector_of(*kinds: Any) -> Any:
        return next((kind for kind in kinds if isinstance(kind, _VectorType)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        like = vector_of(*signature.args)
        return _operation(like, emit, like)(context, builder, signature, values)

    type_callable(function)(lambda _: lambda a, b: (like := vector_of(a, b)) and (result or like))
    for kinds in (_VectorType,) * 2, (_VectorType, types.Number), (types.Number, _VectorType):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


for _function, _name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator(getattr(operator, _function), _arithmetic(_name))
    _operator(getattr(operator, f"i{_function}"), _arithmetic(_name))
_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), _FLAGS)
_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _FLAGS)
_operator(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), _FLAGS)


def _function_of(result: Any, kinds: Any, emit: Callable[..., Any], like: Any = None) -> Any:
    return result(*map(types.unliteral, kinds)), _operation(result, emit, like)


def _place(builder: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), vector.as_pointer())


def _loader(kind: Any) -> Any:
    def emit(builder: Any, pointer: Any, index: Any) -> Any:
        return builder.load(_place(builder, pointer, index, kind.ir_type), align=4)

    return instruction(lambda _, pointer, index: _function_of(kind, (pointer, index), emit))


def _splatter(kind: Any) -> Any:
    return instruction(lambda _, number: _function_of(kind, [number], lambda _, a: a, kind))


def _elementwise(name: str) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        kind, full_name = ir.FunctionType(vector.type, [vector.type]), f"llvm.{name}.v{LANES}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, full_name), [vector]
        )

    return instruction(lambda _, vector: _function_of(_WHOLE, [vector], emit))


load, load_half = _loader(_WHOLE), _loader(_HALF)
splat, splat_half = _splatter(_WHOLE), _splatter(_HALF)
absolute, log, sqrt = _elementwise("fabs"), _elementwise("log"), _elementwise("sqrt")


@instruction
def store(_: Any, pointer: Any, index: Any, vector: Any) -> Any:
    def emit(builder: Any, pointer: Any, index: Any, vector: Any) -> None:
        builder.store(vector, _place(builder, pointer, index, vector.type), align=4)

    return _function_of(types.none, (pointer, index, vector), emit)


@instruction
def gather(_: Any, table: Any, rows: Any, width: Any) -> Any:
    """Return `table[rows[lane] * width]` in each lane, as a float."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _WHOLE.ir_type(None)
        for index in map(_INT, range(LANES)):
            place = builder.mul(builder.load(builder.gep(values[1], [index])), values[2])
            value = builder.load(builder.gep(values[0], [place]))
            value = context.cast(builder, value, table.dtype, types.float32)
            vector = builder.insert_element(vector, value, index)
        return vector

    return _WHOLE(table, rows, types.int64), lower


@instruction
def load_spaced(_: Any, pointer: Any, first: Any, step: Any) -> Any:
    """Return `pointer[first + lane * step]` in each lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, (pointer, place, step) = _WHOLE.ir_type(None), values
        for index in map(_INT, range(LANES)):
            value = builder.load(builder.gep(pointer, [place]))
            vector, place = builder.insert_element(vector, value, index), builder.add(place, step)
        return vector

    return _WHOLE(pointer, types.int64, types.int64), lower


@instruction
def where(_: Any, flags: Any, yes: Any, no: Any) -> Any:
    return _function_of(_WHOLE, (flags, yes, no), lambda b, *values: b.select(*values), _WHOLE)


@instruction
def lane_numbers(_: Any) -> Any:
    return _function_of(_WHOLE, (), lambda _: _WHOLE.ir_type(list(map(float, range(LANES)))))


@instruction
def lane(_: Any, vector: Any, index: Any) -> Any:
    return _function_of(types.float32, (vector, index), lambda b, *both: b.extract_element(*both))


@instruction
def power_of_two(_: Any, biased: Any) -> Any:
    """Move the lowest bits of each float into its exponent."""

    def emit(builder: Any, vector: Any) -> Any:
        bits = builder.bitcast(vector, ir.VectorType(_INT, LANES))
        return builder.bitcast(builder.shl(bits, _indices([23] * LANES)), vector.type)

    return _function_of(_WHOLE, [biased], emit)


def _folded(builder: Any, vector: Any, lanes: int) -> Any:
    while (count := vector.type.count) > lanes:
        halves = range(count // 2), range(count // 2, count)
        vector = builder.fadd(
            *[builder.shuffle_vector(vector, vector, _indices(h)) for h in halves]
        )
    return vector


@instruction
def total(_: Any, vector: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return builder.extract_element(_folded(builder, vector, 1), _INT(0))

    return _function_of(types.float32, [vector], emit)


@instruction
def add_totals(_: Any, pointer: Any, count: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add the totals of the first `count` of four half vectors to as many neighbouring floats."""

    def emit(builder: Any, pointer: Any, count: Any, a: Any, b: Any, c: Any, d: Any) -> None:
        def paired(first: Any, second: Any, *patterns: list[int]) -> Any:
            # The same in each group of four lanes, since shuffles between groups are slower.
            orders = [
                [group + n % 4 + n // 4 * HALF for group in range(0, HALF, 4) for n in pattern]
                for pattern in patterns
            ]
            return builder.fadd(
                *[builder.shuffle_vector(first, second, _indices(o)) for o in orders]
            )

        pairs = [paired(*pair, [0, 4, 1, 5], [2, 6, 3, 7]) for pair in ((a, b), (c, d))]
        totals = _folded(builder, paired(pairs[0], pairs[1], [0, 1, 4, 5], [2, 3, 6, 7]), 4)
        limit = _repeat(builder, builder.trunc(count, _INT), 4)
        totals = builder.select(
            builder.icmp_signed("<", _indices(range(4)), limit), totals, totals.type(None)
        )
        place = builder.bitcast(pointer, totals.type.as_pointer())
        builder.store(builder.fadd(builder.load(place, align=4), totals), place, align=4)

    return _function_of(types.none, (pointer, count, a, b, c, d), emit)

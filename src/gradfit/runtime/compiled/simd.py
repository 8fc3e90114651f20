"""Vectors of doubles for Numba kernels.

LLVM's own vectoriser cannot hold a block of sums in registers, and gives up on loops that touch
many rows of one array. These vectors take Python's arithmetic, `min` and `max`, and LLVM
lowers them to whatever the processor has. A comparison gives 1.0 or 0.0 in each lane, so a formula
without branches serves numbers and vectors alike. Nothing here checks its bounds.
"""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import NamedTuple

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
index = types.int64
# A parameter that is declared as this keeps the type that its caller gives it.
GIVEN = None

type Builder = ir.IRBuilder
type Value = ir.Value
type Emit = Callable[..., Value]
type Operation = types.Function


class Array(NamedTuple):
    """An array that a kernel has passed to an operation."""

    context: BaseContext
    builder: Builder
    numba_type: types.Array
    value: Value

    def pointer(self, element: ir.Type, *indices: Value) -> Value:
        """Point at an entry, as the start of an `element`. The bounds are not checked."""
        context, builder, numba_type, value = self
        fields = context.make_array(numba_type)(context, builder, value)
        entry = cgutils.get_item_pointer(context, builder, numba_type, fields, list(indices))
        return builder.bitcast(entry, element.as_pointer())


def operation(result: types.Type, *parameters: types.Type | None) -> Callable[[Emit], Operation]:
    """Turn `emit(builder, *arguments)` into a function of the arguments that kernels can call.

    An array reaches `emit` as an `Array`. A tuple reaches it, and leaves it, as a list of values.
    """

    def define(emit: Emit) -> Operation:
        def lower(
            context: BaseContext, builder: Builder, signature: Signature, values: Sequence[Value]
        ) -> Value:
            arguments = []
            for numba_type, value in zip(signature.args, values, strict=True):
                if isinstance(numba_type, types.Array):
                    value = Array(context, builder, numba_type, value)
                elif isinstance(numba_type, types.BaseTuple):
                    value = cgutils.unpack_tuple(builder, value)
                arguments.append(value)
            value = emit(builder, *arguments)
            return context.make_tuple(builder, result, value) if isinstance(value, list) else value

        @wraps(emit)  # Numba reads the names of the parameters.
        def resolve(_: Context, *given: types.Type) -> tuple[Signature, Emit]:
            pairs = zip(parameters, given, strict=True)
            return result(*(found if wanted is GIVEN else wanted for wanted, found in pairs)), lower

        return intrinsic(resolve)

    return define


def call(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    """Call one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _has_wide_registers() -> bool:
    features = config.CPU_FEATURES
    return "+avx512f" in (
        binding.get_host_cpu_features().flatten() if features is None else features
    )


# A processor with wide registers also has twice as many of them.
IS_WIDE = _has_wide_registers()
LANES = 8 if IS_WIDE else 4
VECTOR = ir.VectorType(DOUBLE, LANES)
LANE_NUMBERS = ir.VectorType(INT64, LANES)(list(range(LANES)))


class VectorType(types.Type):
    """Numba's type for `LANES` doubles in a register."""

    def __init__(self) -> None:
        super().__init__(name=f"vector{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, VECTOR)


vector = VectorType()
four_vectors, square = types.UniTuple(vector, 4), types.UniTuple(vector, LANES)


def shuffle(builder: Builder, first: Value, second: Value, lanes: list[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


def repeat(builder: Builder, value: Value) -> Value:
    """Put a value in every lane."""
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INT32(0))
    return shuffle(builder, single, single, [0] * LANES)


def _extend_to_vectors(function: object, emit: Emit) -> None:
    """Let a function of two numbers take a vector in either place."""

    def resolve(a: types.Type, b: types.Type) -> VectorType | None:
        return vector if vector in (a, b) else None

    def lower(
        context: BaseContext, builder: Builder, signature: Signature, values: Sequence[Value]
    ) -> Value:
        a, b = (
            value
            if numba_type == vector
            else repeat(builder, context.cast(builder, value, numba_type, types.float64))
            for numba_type, value in zip(signature.args, values, strict=True)
        )
        return emit(builder, a, b)

    type_callable(function)(lambda context: resolve)
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Emit:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(sign: str) -> Emit:
    one, zero = VECTOR([1.0] * LANES), VECTOR(None)
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), one, zero)


def _choice(sign: str) -> Emit:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


for _function, _emit in {
    operator.add: _arithmetic("fadd"),
    operator.iadd: _arithmetic("fadd"),
    operator.sub: _arithmetic("fsub"),
    operator.mul: _arithmetic("fmul"),
    operator.truediv: _arithmetic("fdiv"),
    operator.eq: _comparison("=="),
    operator.gt: _comparison(">"),
    operator.lt: _comparison("<"),
    operator.le: _comparison("<="),
    max: _choice(">"),
    min: _choice("<"),
}.items():
    _extend_to_vectors(_function, _emit)

splat = operation(vector, types.float64)(repeat)


@operation(vector, vector)
def sqrt(builder: Builder, value: Value) -> Value:
    return call(builder, f"llvm.sqrt.v{LANES}f64", VECTOR, value)


@operation(vector, vector)
def fabs(builder: Builder, value: Value) -> Value:
    return call(builder, f"llvm.fabs.v{LANES}f64", VECTOR, value)


def _reduce(builder: Builder, combine: Emit, value: Value) -> Value:
    half = LANES
    while half := half // 2:
        swapped = shuffle(builder, value, value, [k ^ half for k in range(LANES)])
        value = combine(builder, value, swapped)
    return builder.extract_element(value, INT32(0))


@operation(types.float64, vector)
def total(builder: Builder, value: Value) -> Value:
    return _reduce(builder, _arithmetic("fadd"), value)


@operation(types.float64, vector)
def greatest(builder: Builder, value: Value) -> Value:
    return _reduce(builder, _choice(">"), value)


def _set_lanes(builder: Builder, bits: Value) -> Value:
    """Look up the numbers of the bits that are set, which then come first in a vector."""
    lists = [sorted(range(LANES), key=lambda k: ~case >> k & 1) for case in range(2**LANES)]
    kind = ir.ArrayType(LANE_NUMBERS.type, len(lists))
    table = builder.module.globals.get("set_lanes") or cgutils.global_constant(
        builder, "set_lanes", kind(list(map(LANE_NUMBERS.type, lists)))
    )
    return builder.load(builder.gep(table, [INT64(0), bits]))


@operation(index, vector, index, GIVEN, index)
def list_lanes(builder: Builder, flags: Value, first: Value, out: Array, found: Value) -> Value:
    """Write `first` plus each flagged lane to `out[found:]`, and return the new length.

    All of `out[found:found + LANES]` may be written to, so `out` must have room for that.
    """
    chosen, end = builder.fcmp_ordered(">", flags, VECTOR(None)), out.pointer(INT64, found)
    bits = builder.zext(builder.bitcast(chosen, ir.IntType(LANES)), INT64)
    if IS_WIDE:
        numbers = builder.add(LANE_NUMBERS, repeat(builder, first))
        call(builder, f"llvm.masked.compressstore.v{LANES}i64", ir.VoidType(), numbers, end, chosen)
    else:  # LLVM would branch on each lane.
        numbers = builder.add(_set_lanes(builder, bits), repeat(builder, first))
        builder.store(numbers, out.pointer(numbers.type, found), align=8)
    return builder.add(found, builder.ctpop(bits))


@operation(vector, GIVEN, index, index)
def load(builder: Builder, matrix: Array, j: Value, i: Value) -> Value:
    """Return `matrix[j, i:i + LANES]`."""
    return builder.load(matrix.pointer(VECTOR, j, i), align=8)


@operation(types.void, GIVEN, index, index, vector)
def store(builder: Builder, matrix: Array, j: Value, i: Value, value: Value) -> None:
    """Write a vector to `matrix[j, i:i + LANES]`."""
    builder.store(value, matrix.pointer(VECTOR, j, i), align=8)


@intrinsic
def entry(_: Context, values: types.Array, i: types.Integer) -> tuple[Signature, Emit]:
    """Return `values[i]`, which is a number, or a vector if `values` has `LANES` columns."""

    def lower(
        context: BaseContext, builder: Builder, _: Signature, given: Sequence[Value]
    ) -> Value:
        return builder.load(
            _entry_pointer(Array(context, builder, values, given[0]), given[1]), align=8
        )

    return (types.float64 if values.ndim == 1 else vector)(values, index), lower


@operation(types.void, GIVEN, index, GIVEN)
def set_entry(builder: Builder, values: Array, i: Value, value: Value) -> None:
    builder.store(value, _entry_pointer(values, i), align=8)


def _entry_pointer(values: Array, i: Value) -> Value:
    is_numbers = values.numba_type.ndim == 1
    return values.pointer(DOUBLE, i) if is_numbers else values.pointer(VECTOR, i, INT64(0))


@operation(types.float64, types.float64, types.float64)
def product_error(builder: Builder, a: Value, b: Value) -> Value:
    """Return the exact rounding error of the product of two doubles."""
    return call(builder, "llvm.fma.f64", DOUBLE, a, b, builder.fneg(builder.fmul(a, b)))


@operation(four_vectors, vector, four_vectors, four_vectors)
def fma_four(builder: Builder, a: Value, b: list[Value], c: list[Value]) -> list[Value]:
    """Return `a * b[k] + c[k]` for each of four vectors."""
    return [call(builder, f"llvm.fmuladd.v{LANES}f64", VECTOR, a, b[k], c[k]) for k in range(4)]


@operation(four_vectors, GIVEN, index, index)
def load_down(builder: Builder, matrix: Array, j: Value, i: Value) -> list[Value]:
    """Return `matrix[j:j + 4, i:i + LANES]` as four vectors."""
    pointers = [matrix.pointer(VECTOR, builder.add(j, INT64(k)), i) for k in range(4)]
    return [builder.load(pointer, align=8) for pointer in pointers]


def _pointers_along(builder: Builder, matrix: Array, j: Value, i: Value) -> list[Value]:
    return [matrix.pointer(VECTOR, j, builder.add(i, INT64(k * LANES))) for k in range(4)]


@operation(four_vectors, GIVEN, index, index)
def load_along(builder: Builder, matrix: Array, j: Value, i: Value) -> list[Value]:
    """Return `matrix[j, i:i + 4 * LANES]` as four vectors."""
    return [builder.load(pointer, align=8) for pointer in _pointers_along(builder, matrix, j, i)]


@operation(types.void, GIVEN, index, index, four_vectors)
def store_along(builder: Builder, matrix: Array, j: Value, i: Value, vectors: list[Value]) -> None:
    """Write four vectors to `matrix[j, i:i + 4 * LANES]`."""
    for pointer, value in zip(_pointers_along(builder, matrix, j, i), vectors, strict=True):
        builder.store(value, pointer, align=8)


@operation(types.void, GIVEN, index, index, four_vectors)
def add_totals(builder: Builder, matrix: Array, j: Value, i: Value, vectors: list[Value]) -> None:
    """Add the sum of each of four vectors to `matrix[j, i:i + 4]`."""

    def fold(first: Value, second: Value, size: int, count: int) -> Value:
        even = [k for k in range(count) if not k & size]
        odd = [k + size for k in even]
        if count > LANES:  # Interleave the two inputs, in blocks of `size`.
            order = sorted(range(LANES), key=lambda k: (even[k] % LANES // size, k))
            even, odd = [even[k] for k in order], [odd[k] for k in order]
        return builder.fadd(*(shuffle(builder, first, second, x) for x in (even, odd)))

    a, b, c, d = vectors
    totals = fold(fold(a, b, 1, 2 * LANES), fold(c, d, 1, 2 * LANES), 2, 2 * LANES)
    if LANES == 8:
        totals = fold(totals, totals, 4, LANES)
    pointer = matrix.pointer(totals.type, j, i)
    builder.store(builder.fadd(builder.load(pointer, align=8), totals), pointer, align=8)

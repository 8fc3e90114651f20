"""Vectors of doubles for Numba kernels.

LLVM's own vectoriser cannot hold a block of sums in registers, and gives up on loops that touch
many rows of one array. These vectors take Python's arithmetic, `min` and `max`, and LLVM
lowers them to whatever the processor has. A comparison gives 1.0 or 0.0 in each lane, so a formula
without branches serves numbers and vectors alike. Nothing here checks its bounds.
"""

from collections.abc import Callable
from functools import cached_property, partial

from llvmlite import ir
lazy from numba import types
lazy from numba.core import cgutils

from gradfit.runtime.compiled import instructions
from gradfit.runtime.compiled.instructions import (
    DOUBLE,
    INT32,
    INT64,
    LANE_NUMBERS,
    VECTOR,
    Array,
    Builder,
    Emit,
    Value,
    arithmetic,
    call,
    choice,
    repeat,
    shuffle,
)
from gradfit.runtime.compiled.jit import Compiled
from gradfit.runtime.compiled.signatures import Description
lazy from gradfit.runtime.compiled.extension import Result, function_type

IS_WIDE, LANES = instructions.IS_WIDE, instructions.LANES

# These describe the parameters and results of operations.
void, number, index, vector = "none", "float64", "int64", "vector"
four_vectors: Description = [vector] * 4
square: Description = [vector] * LANES
# A parameter that is declared as this keeps the type that its caller gives it.
GIVEN = None


class Operation:
    """A function that only kernels call, whose instructions are emitted in place."""

    def __init__(
        self, result: Result, parameters: tuple[Description | None, ...], emit: Emit
    ) -> None:
        self._definition = emit, result, parameters

    @cached_property
    def _numba_type_(self) -> types.Type:
        return function_type(*self._definition)


def operation(result: Result, *parameters: Description | None) -> Callable[[Emit], Compiled]:
    """Turn `emit(builder, *arguments)` into a function of the arguments that kernels can call.

    An array reaches `emit` as an `Array`. A tuple reaches it, and leaves it, as a list of values.
    """
    return partial(Operation, result, parameters)  # type: ignore[return-value]


splat = operation(vector, number)(repeat)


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


@operation(number, vector)
def total(builder: Builder, value: Value) -> Value:
    return _reduce(builder, arithmetic("fadd"), value)


@operation(number, vector)
def greatest(builder: Builder, value: Value) -> Value:
    return _reduce(builder, choice(">"), value)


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


@operation(void, GIVEN, index, index, vector)
def store(builder: Builder, matrix: Array, j: Value, i: Value, value: Value) -> None:
    """Write a vector to `matrix[j, i:i + LANES]`."""
    builder.store(value, matrix.pointer(VECTOR, j, i), align=8)


@operation(lambda values, _: number if values.ndim == 1 else vector, GIVEN, index)
def entry(builder: Builder, values: Array, i: Value) -> Value:
    """Return `values[i]`, which is a number, or a vector if `values` has `LANES` columns."""
    return builder.load(_entry_pointer(values, i), align=8)


@operation(void, GIVEN, index, GIVEN)
def set_entry(builder: Builder, values: Array, i: Value, value: Value) -> None:
    builder.store(value, _entry_pointer(values, i), align=8)


def _entry_pointer(values: Array, i: Value) -> Value:
    is_numbers = values.numba_type.ndim == 1
    return values.pointer(DOUBLE, i) if is_numbers else values.pointer(VECTOR, i, INT64(0))


@operation(number, number, number)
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


@operation(void, GIVEN, index, index, four_vectors)
def store_along(builder: Builder, matrix: Array, j: Value, i: Value, vectors: list[Value]) -> None:
    """Write four vectors to `matrix[j, i:i + 4 * LANES]`."""
    for pointer, value in zip(_pointers_along(builder, matrix, j, i), vectors, strict=True):
        builder.store(value, pointer, align=8)


@operation(void, GIVEN, index, index, four_vectors)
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

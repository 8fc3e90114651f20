"""Reads and calls at raw addresses, for Numba kernels. None checks its bounds."""

from collections.abc import Callable, Sequence

from llvmlite import ir
lazy from numba.core import cgutils

from gradfit.runtime.compiled.instructions import (
    DOUBLE,
    INT32,
    INT64,
    LANE_NUMBERS,
    LANES,
    VECTOR,
    Array,
    Builder,
    Value,
    call,
    repeat,
    shuffle,
)
from gradfit.runtime.compiled.signatures import Description
from gradfit.runtime.compiled.simd import GIVEN, index, number, operation, square, vector, void

# This stands in the place of a float's width in bytes, for values that are 32-bit integers.
INTEGERS = -4

_ELEMENTS = {8: DOUBLE, 4: ir.FloatType(), INTEGERS: INT32}
_addresses: Description = [index] * LANES
_run: Description = [index] * 3


def _as_doubles(builder: Builder, values: Value, element: ir.Type, kind: ir.Type) -> Value:
    if element == DOUBLE:
        return values
    return builder.sitofp(values, kind) if element == INT32 else builder.fpext(values, kind)


def _masked_load(builder: Builder, address: Value, element: ir.Type, count: Value) -> Value:
    """Read `count` values as doubles, and zeros after them, touching no memory beyond."""
    kind = ir.VectorType(element, LANES)
    wanted = builder.icmp_signed("<", LANE_NUMBERS, repeat(builder, count))
    name = f"llvm.masked.load.v{LANES}{element.intrinsic_name}.p0"
    pointer = builder.inttoptr(address, kind.as_pointer())
    values = call(builder, name, kind, pointer, INT32(1), wanted, kind(None))
    return _as_doubles(builder, values, element, VECTOR)


def _transposed(builder: Builder, vectors: list[Value]) -> list[Value]:
    """Swap ever larger blocks across the diagonal."""
    size = 1
    while size < LANES:
        low = [k - size + LANES if k & size else k for k in range(LANES)]
        high = [k + LANES if k & size else k + size for k in range(LANES)]
        vectors = [
            shuffle(builder, vectors[k & ~size], vectors[k | size], high if k & size else low)
            for k in range(LANES)
        ]
        size *= 2
    return vectors


def _for_each_width(
    builder: Builder, width: Value, emit: Callable[[ir.Type], None], widths: Sequence[int] = (8, 4)
) -> None:
    """Emit a branch for each of the widths that the values may have."""
    if len(widths) == 1:
        return emit(_ELEMENTS[widths[0]])
    with builder.if_else(builder.icmp_signed("==", width, INT64(widths[0]))) as (then, otherwise):
        with then:
            emit(_ELEMENTS[widths[0]])
        with otherwise:
            _for_each_width(builder, width, emit, widths[1:])


@operation(void, index)
def prefetch(builder: Builder, address: Value) -> None:
    """Ask for the cache line at a raw address, which need not be valid."""
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))


@operation(number, index, index)
def read(builder: Builder, address: Value, width: Value) -> Value:
    """Return the value of `width` bytes at a raw address, as a double."""
    result = cgutils.alloca_once(builder, DOUBLE)

    def emit(element: ir.Type) -> None:
        value = builder.load(builder.inttoptr(address, element.as_pointer()), align=1)
        builder.store(_as_doubles(builder, value, element, DOUBLE), result)

    _for_each_width(builder, width, emit, list(_ELEMENTS))
    return builder.load(result)


@operation(vector, _run)
def fetch(builder: Builder, run: list[Value]) -> Value:
    """Return adjacent values as a vector, with zeros after them.

    `run` is their raw address, their width in bytes, and how many of them there are to read.
    """
    address, width, count = run
    result = cgutils.alloca_once(builder, VECTOR)

    def emit(element: ir.Type) -> None:
        builder.store(_masked_load(builder, address, element, count), result)

    _for_each_width(builder, width, emit, list(_ELEMENTS))
    return builder.load(result)


@operation(_addresses, index, index, GIVEN, index)
def addresses_of(
    builder: Builder, address: Value, step: Value, numbers: Array, first: Value
) -> list[Value]:
    """Return `address + step * numbers[first:first + LANES]`."""
    pointers = [numbers.pointer(INT64, builder.add(first, INT64(k))) for k in range(LANES)]
    return [builder.add(address, builder.mul(builder.load(at), step)) for at in pointers]


@operation(void, GIVEN, index, index, _addresses, _run, vector)
def copy_square(
    builder: Builder,
    tile: Array,
    j: Value,
    i: Value,
    starts: list[Value],
    run: list[Value],
    centres: Value,
) -> None:
    """Transpose `LANES` runs of floats, less `centres`, into `tile[j:j + LANES, i:i + LANES]`.

    `run` is their offset from the `starts`, the floats' width in bytes, and how many there are.
    """
    offset, width, count = run

    def emit(element: ir.Type) -> None:
        runs = [_masked_load(builder, builder.add(at, offset), element, count) for at in starts]
        for k, values in enumerate(_transposed(builder, [builder.fsub(v, centres) for v in runs])):
            builder.store(values, tile.pointer(VECTOR, builder.add(j, INT64(k)), i), align=8)

    _for_each_width(builder, width, emit)


@operation(square)
def zero_square(builder: Builder) -> list[Value]:
    return [VECTOR(None)] * LANES


@operation(square, square, _addresses, GIVEN, index, index)
def add_runs(
    builder: Builder, sums: list[Value], starts: list[Value], factors: Array, j: Value, i: Value
) -> list[Value]:
    """Add the doubles at each `starts[k]`, times `factors[j, i + k]`, to `sums[k]`."""
    added = []
    for k, (total, start) in enumerate(zip(sums, starts, strict=True)):
        factor = repeat(builder, builder.load(factors.pointer(DOUBLE, j, builder.add(i, INT64(k)))))
        values = builder.load(builder.inttoptr(start, VECTOR.as_pointer()), align=8)
        added.append(call(builder, f"llvm.fmuladd.v{LANES}f64", VECTOR, factor, values, total))
    return added


@operation(void, GIVEN, index, index, square, index)
def add_transposed(
    builder: Builder, tile: Array, j: Value, i: Value, vectors: list[Value], count: Value
) -> None:
    """Add up to `count` rows of a square's transpose to `tile[j:, i:i + LANES]`."""
    for k, values in enumerate(_transposed(builder, vectors)):
        with builder.if_then(builder.icmp_signed("<", INT64(k), count)):
            pointer = tile.pointer(VECTOR, builder.add(j, INT64(k)), i)
            builder.store(builder.fadd(builder.load(pointer, align=8), values), pointer, align=8)


@operation(void, GIVEN, GIVEN, index, index, index, index, index)
def call_loss(
    builder: Builder,
    loss: list[Value],
    scratch: Array,
    source: Value,
    target: Value,
    first: Value,
    count: Value,
    values: Value,
) -> None:
    """Apply a packed loss, without its factor, to part of row `source` of `scratch`.

    The values, or else the derivatives, go to the same part of row `target`.
    """
    address, code, quantile, width, _ = loss
    pointers = [scratch.pointer(DOUBLE, row, first) for row in (source, target)]
    arguments = [*pointers, count, values, code, quantile, width]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


@operation("int32*", index)
def codes_at(builder: Builder, address: Value) -> Value:
    """Return a pointer to the 32-bit integers at a raw address."""
    return builder.inttoptr(address, INT32.as_pointer())

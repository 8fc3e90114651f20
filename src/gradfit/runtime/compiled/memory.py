"""Reads and calls at raw addresses, for Numba kernels. None checks its bounds."""

from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gradfit.runtime.compiled.simd import (
    DOUBLE,
    GIVEN,
    INT32,
    INT64,
    LANE_NUMBERS,
    LANES,
    VECTOR,
    Array,
    Builder,
    Value,
    call,
    index,
    operation,
    repeat,
    shuffle,
    vector,
)


def _masked_load(builder: Builder, address: Value, element: ir.Type, count: Value) -> Value:
    """Read `count` values as doubles, and zeros after them, touching no memory beyond."""
    kind = ir.VectorType(element, LANES)
    wanted = builder.icmp_signed("<", LANE_NUMBERS, repeat(builder, count))
    name = f"llvm.masked.load.v{LANES}{element.intrinsic_name}.p0"
    pointer = builder.inttoptr(address, kind.as_pointer())
    values = call(builder, name, kind, pointer, INT32(1), wanted, kind(None))
    return values if element == DOUBLE else builder.fpext(values, VECTOR)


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


def _for_either_width(builder: Builder, width: Value, emit: Callable[[ir.Type], None]) -> None:
    """Emit one branch for floats of four bytes, and one for doubles."""
    with builder.if_else(builder.icmp_signed("==", width, INT64(4))) as branches:
        for branch, element in zip(branches, (ir.FloatType(), DOUBLE), strict=True):
            with branch:
                emit(element)


@operation(types.void, index)
def prefetch(builder: Builder, address: Value) -> None:
    """Ask for the cache line at a raw address, which need not be valid."""
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))


@operation(types.float64, index, index)
def read(builder: Builder, address: Value, width: Value) -> Value:
    """Return the float of `width` bytes at a raw address, as a double."""
    result = cgutils.alloca_once(builder, DOUBLE)

    def emit(element: ir.Type) -> None:
        value = builder.load(builder.inttoptr(address, element.as_pointer()), align=1)
        builder.store(value if element == DOUBLE else builder.fpext(value, DOUBLE), result)

    _for_either_width(builder, width, emit)
    return builder.load(result)


@operation(vector, types.UniTuple(index, 3))
def fetch(builder: Builder, run: list[Value]) -> Value:
    """Return adjacent floats as a vector, with zeros after them.

    `run` is their raw address, their width in bytes, and how many of them there are to read.
    """
    address, width, count = run
    result = cgutils.alloca_once(builder, VECTOR)

    def emit(element: ir.Type) -> None:
        builder.store(_masked_load(builder, address, element, count), result)

    _for_either_width(builder, width, emit)
    return builder.load(result)


@operation(types.void, GIVEN, index, index, GIVEN, index, types.UniTuple(index, 4), vector)
def copy_square(
    builder: Builder,
    tile: Array,
    j: Value,
    i: Value,
    numbers: Array,
    first: Value,
    run: list[Value],
    centres: Value,
) -> None:
    """Transpose `LANES` runs of floats, less `centres`, into `tile[j:j + LANES, i:i + LANES]`.

    `run` is a raw address, a step, the floats' width in bytes, and how many there are to read.
    Run k starts `numbers[first + k]` steps past that address.
    """
    address, step, width, count = run
    lanes = [INT64(k) for k in range(LANES)]

    def emit(element: ir.Type) -> None:
        vectors = []
        for lane in lanes:
            number = builder.load(numbers.pointer(INT64, builder.add(first, lane)))
            start = builder.add(address, builder.mul(number, step))
            vectors.append(builder.fsub(_masked_load(builder, start, element, count), centres))
        for lane, values in zip(lanes, _transposed(builder, vectors), strict=True):
            builder.store(values, tile.pointer(VECTOR, builder.add(j, lane), i), align=8)

    _for_either_width(builder, width, emit)


@operation(types.void, GIVEN, GIVEN, index, index, index, index, index)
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


@operation(types.CPointer(types.int32), index)
def codes_at(builder: Builder, address: Value) -> Value:
    """Return a pointer to the 32-bit integers at a raw address."""
    return builder.inttoptr(address, INT32.as_pointer())

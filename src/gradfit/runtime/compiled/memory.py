"""Reads and calls at raw addresses, for Numba kernels. None checks its bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gradfit.runtime.compiled.simd import (
    DOUBLE,
    INT32,
    INT64,
    LANES,
    VECTOR,
    call,
    index,
    pointer_to,
    repeat,
    shuffle,
    vector,
)


def _fetch(builder: Any, address: Any, element: Any, count: Any) -> Any:
    """Read `count` values as doubles, and zeros after them, touching no memory beyond."""
    kind = ir.VectorType(element, LANES)
    lanes = ir.VectorType(INT64, LANES)(list(range(LANES)))
    wanted = builder.icmp_signed("<", lanes, repeat(builder, count))
    name = f"llvm.masked.load.v{LANES}{element.intrinsic_name}.p0"
    pointer = builder.inttoptr(address, kind.as_pointer())
    values = call(builder, name, kind, pointer, INT32(1), wanted, kind(None))
    return values if element == DOUBLE else builder.fpext(values, VECTOR)


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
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


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Ask for the cache line at a raw address, which need not be valid."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))

    return types.void(index), build


def _for_either_width(builder: Any, width: Any, emit: Any) -> None:
    with builder.if_else(builder.icmp_signed("==", width, INT64(4))) as branches:
        for branch, element in zip(branches, (ir.FloatType(), DOUBLE), strict=True):
            with branch:
                emit(element)


@intrinsic
def read(typing: Any, address: Any, width: Any) -> Any:
    """The float of `width` bytes at a raw address, as a double."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result = cgutils.alloca_once(builder, DOUBLE)

        def emit(element: Any) -> None:
            value = builder.load(builder.inttoptr(args[0], element.as_pointer()), align=1)
            builder.store(value if element == DOUBLE else builder.fpext(value, DOUBLE), result)

        _for_either_width(builder, args[1], emit)
        return builder.load(result)

    return types.float64(index, index), build


@intrinsic
def fetch(typing: Any, run: Any) -> Any:
    """Adjacent floats as a vector, with zeros after them.

    `run` is their raw address, their width in bytes, and how many of them there are to read.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address, width, count = cgutils.unpack_tuple(builder, args[0])
        result = cgutils.alloca_once(builder, VECTOR)
        _for_either_width(
            builder,
            width,
            lambda element: builder.store(_fetch(builder, address, element, count), result),
        )
        return builder.load(result)

    return vector(types.UniTuple(index, 3)), build


@intrinsic
def copy_square(
    typing: Any, tile: Any, j: Any, i: Any, numbers: Any, first: Any, run: Any, centres: Any
) -> Any:
    """Transpose `LANES` runs of floats, less `centres`, into `tile[j:j + LANES, i:i + LANES]`.

    `run` is a raw address, a step, the floats' width in bytes, and how many there are to read.
    Run k starts `numbers[first + k]` steps past that address.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        address, step, width, count = cgutils.unpack_tuple(builder, args[5])
        lanes = [INT64(k) for k in range(LANES)]

        def emit(element: Any) -> None:
            vectors = []
            for lane in lanes:
                at = [builder.add(args[4], lane)]
                number = builder.load(pointer_to(context, builder, numbers, args[3], at, to=INT64))
                start = builder.add(address, builder.mul(number, step))
                vectors.append(builder.fsub(_fetch(builder, start, element, count), args[6]))
            for lane, values in zip(lanes, _transposed(builder, vectors), strict=True):
                at = [builder.add(args[1], lane), args[2]]
                builder.store(values, pointer_to(context, builder, tile, args[0], at), align=8)

        _for_either_width(builder, width, emit)

    return types.void(tile, index, index, numbers, index, types.UniTuple(index, 4), vector), build


@intrinsic
def call_loss(
    typing: Any,
    loss: Any,
    scratch: Any,
    source: Any,
    target: Any,
    first: Any,
    count: Any,
    values: Any,
) -> Any:
    """Apply a packed `Criterion`, without its factor, to part of one row of `scratch`.

    The values, or else the slopes, go to the same part of another row.
    """

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        address, kind, quantile, width, _ = cgutils.unpack_tuple(builder, args[0])
        pointers = [
            pointer_to(context, builder, scratch, args[1], [row, args[4]], to=DOUBLE)
            for row in args[2:4]
        ]
        arguments = [*pointers, args[5], args[6], kind, quantile, width]
        signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)

    return types.void(loss, scratch, index, index, index, index, index), build

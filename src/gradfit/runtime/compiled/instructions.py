"""LLVM's types and instructions, from which operations on vectors and memory are built."""

from collections.abc import Callable

from llvmlite import ir
lazy from numba import types
lazy from numba.core import cgutils
lazy from numba.core.base import BaseContext

from gradfit.runtime.compiled.machine import processor

type Builder = ir.IRBuilder
type Value = ir.Value
type Emit = Callable[..., Value]

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
# A processor with wide registers also has twice as many of them.
IS_WIDE = "+avx512f" in processor()[2]
LANES = 8 if IS_WIDE else 4
VECTOR = ir.VectorType(DOUBLE, LANES)
LANE_NUMBERS = ir.VectorType(INT64, LANES)(list(range(LANES)))


class Array:
    """An array that a kernel has passed to an operation."""

    def __init__(
        self, context: BaseContext, numba_type: types.Array, builder: Builder, value: Value
    ) -> None:
        self.numba_type, self._parts = numba_type, (context, builder, value)

    def pointer(self, element: ir.Type, *indices: Value) -> Value:
        """Point at an entry, as the start of an `element`. The bounds are not checked."""
        (context, builder, value), numba_type = self._parts, self.numba_type
        fields = context.make_array(numba_type)(context, builder, value)
        entry = cgutils.get_item_pointer(context, builder, numba_type, fields, list(indices))
        return builder.bitcast(entry, element.as_pointer())


def call(builder: Builder, name: str, result: ir.Type, *arguments: Value) -> Value:
    """Call one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: Builder, first: Value, second: Value, lanes: list[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


def repeat(builder: Builder, value: Value) -> Value:
    """Put a value in every lane."""
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INT32(0))
    return shuffle(builder, single, single, [0] * LANES)


def arithmetic(name: str) -> Emit:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def choice(sign: str) -> Emit:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)

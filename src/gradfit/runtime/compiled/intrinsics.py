"""Define operations for Numba kernels by writing their LLVM instructions."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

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

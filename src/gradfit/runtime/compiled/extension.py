"""Teach Numba the type of a vector, and the operations of `simd` and `memory`."""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from pkgutil import resolve_name

from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gradfit.runtime.compiled.instructions import (
    LANES,
    VECTOR,
    Array,
    Builder,
    Emit,
    Value,
    arithmetic,
    choice,
    repeat,
)
from gradfit.runtime.compiled.signatures import Description
from gradfit.runtime.forking import held_across_fork

# Numba holds this lock while it compiles.
held_across_fork.append(global_compiler_lock._lock)

# An operation's result is described, or else chosen from the types of its arguments.
type Result = Description | Callable[..., Description]


class VectorType(types.Type):
    """Numba's type for `LANES` doubles in a register."""

    def __init__(self) -> None:
        super().__init__(name=f"vector{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, VECTOR)


vector = VectorType()


def numba_type(description: Description) -> types.Type:
    """Return the type that is described. Beside a kernel's, there are "vector" and pointers."""
    if isinstance(description, dict):
        [(name, fields)] = description.items()
        return types.BaseTuple.from_types(list(map(numba_type, fields)), resolve_name(name))
    if isinstance(description, list):
        return types.BaseTuple.from_types(list(map(numba_type, description)))
    if " " in description:
        element, ndim, layout, access = description.split()
        return types.Array(numba_type(element), int(ndim), layout, readonly=access == "ro")
    if description.endswith("*"):
        return types.CPointer(numba_type(description[:-1]))
    return vector if description == "vector" else getattr(types, description)


def function_type(
    emit: Emit, result: Result, parameters: Sequence[Description | None]
) -> types.Type:
    """Return the type by which Numba knows an operation."""

    def lower(
        context: BaseContext, builder: Builder, signature: Signature, values: Sequence[Value]
    ) -> Value:
        arguments = []
        for kind, value in zip(signature.args, values, strict=True):
            if isinstance(kind, types.Array):
                value = Array(context, kind, builder, value)
            elif isinstance(kind, types.BaseTuple):
                value = cgutils.unpack_tuple(builder, value)
            arguments.append(value)
        value, kind = emit(builder, *arguments), signature.return_type
        return context.make_tuple(builder, kind, value) if isinstance(value, list) else value

    @wraps(emit)  # Numba reads the names of the parameters.
    def resolve(_: Context, *given: types.Type) -> tuple[Signature, Emit]:
        pairs = zip(parameters, given, strict=True)
        arguments = [found if wanted is None else numba_type(wanted) for wanted, found in pairs]
        return numba_type(result(*given) if callable(result) else result)(*arguments), lower

    function = intrinsic(resolve)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(function)


def _extend_to_vectors(function: object, emit: Emit) -> None:
    """Let a function of two numbers take a vector in either place."""

    def resolve(a: types.Type, b: types.Type) -> VectorType | None:
        return vector if vector in (a, b) else None

    def lower(
        context: BaseContext, builder: Builder, signature: Signature, values: Sequence[Value]
    ) -> Value:
        a, b = (
            value
            if kind == vector
            else repeat(builder, context.cast(builder, value, kind, types.float64))
            for kind, value in zip(signature.args, values, strict=True)
        )
        return emit(builder, a, b)

    type_callable(function)(lambda context: resolve)
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *kinds)(lower)


def _comparison(sign: str) -> Emit:
    one, zero = VECTOR([1.0] * LANES), VECTOR(None)
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), one, zero)


for _function, _emit in {
    operator.add: arithmetic("fadd"),
    operator.iadd: arithmetic("fadd"),
    operator.sub: arithmetic("fsub"),
    operator.mul: arithmetic("fmul"),
    operator.truediv: arithmetic("fdiv"),
    operator.eq: _comparison("=="),
    operator.gt: _comparison(">"),
    operator.lt: _comparison("<"),
    operator.le: _comparison("<="),
    max: choice(">"),
    min: choice("<"),
}.items():
    _extend_to_vectors(_function, _emit)

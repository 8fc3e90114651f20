"""Spare Numba's front end the work that plain loops over arrays do not need.

A kernel means what it would mean to Numba. This extends Numba's private classes, as `linking` does.
"""

import operator
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numba import types
from numba.core import cgutils, ir, lowering
from numba.core.base import BaseContext
from numba.core.compiler import StateDict
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.typing import Context, Signature
from numba.core.untyped_passes import InlineClosureLikes, IRProcessing
from numba.extending import intrinsic
lazy from llvmlite.ir import IRBuilder, Value
lazy from numba.core.typing.npydecl import parse_dtype, parse_shape
lazy from numba.cpython.builtins import do_minmax
lazy from numba.np.arrayobj import _empty_nd_impl, _parse_empty_args

type Typed = tuple[Signature, Callable[[BaseContext, IRBuilder, Signature, Sequence[Value]], Value]]


def _extreme(function: object, beats: object) -> object:
    """Make `min` or `max` of two values."""

    @intrinsic
    def extreme(typing: Context, a: types.Type, b: types.Type) -> Typed:
        if isinstance(a, types.Number) and isinstance(b, types.Number):
            return typing.unify_types(a, b)(
                a, b
            ), lambda context, builder, signature, values: do_minmax(
                context, builder, signature.args, values, beats
            )
        usual = typing.resolve_function_type(function, (a, b), {})
        return usual, lambda context, builder, _, values: context.get_function(function, usual)(
            builder, values
        )

    return extreme


def _allocation(zeroed: bool) -> object:
    """Make `np.zeros` or `np.empty`."""

    def lower(
        context: BaseContext, builder: IRBuilder, signature: Signature, values: Sequence[Value]
    ) -> Value:
        kind, shape = _parse_empty_args(context, builder, signature, values)
        array = _empty_nd_impl(context, builder, kind, shape)
        if zeroed:
            cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
        return array._getvalue()

    @intrinsic
    def allocate(_: Context, shape: types.Type, dtype: types.Type | None = None) -> Typed:
        element = types.float64 if dtype is None else parse_dtype(dtype)
        result = types.Array(element, parse_shape(shape), "C")
        return result(shape, types.none if dtype is None else dtype), lower

    return allocate


_BUILT_INS = {"min": _extreme(min, operator.lt), "max": _extreme(max, operator.gt)}
_ALLOCATIONS = {"zeros": _allocation(zeroed=True), "empty": _allocation(zeroed=False)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _EmitInPlace(FunctionPass):
    """Emit the commonest calls in place. Numba compiles a function for each of their signatures."""

    _name = "gradfit_emit_in_place"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        for block in state.func_ir.blocks.values():
            assigned = {step.target.name: step for step in block.find_insts(ir.Assign)}
            for call in block.find_exprs("call"):
                if (step := assigned.get(call.func.name)) is None:
                    continue
                match step.value:
                    case ir.Global(name=name) if name in _BUILT_INS and len(call.args) == 2:
                        function = _BUILT_INS[name]
                    case ir.Expr(op="getattr", attr=name, value=owner) if name in _ALLOCATIONS:
                        if getattr(state.func_ir.get_definition(owner), "value", None) is not np:
                            continue
                        function = _ALLOCATIONS[name]
                    case _:
                        continue
                step.value = ir.Global(name, function, step.loc)
                state.func_ir._definitions[step.target.name] = [step.value]
        return True


class _Lower(lowering.Lower):
    """Numba copies a whole array or tuple through the stack at each use. This emits less."""

    def init(self) -> None:
        super().init()
        steps = [list(self.blocks[k].find_insts(ir.Assign)) for k in sorted(self.blocks)]
        counts = Counter(step.target.name for block in steps for step in block)
        # What only the first block assigns, such as an argument, can be used anywhere as it is.
        names = (step.target.name for step in steps[0])
        self._fixed = dict.fromkeys(name for name in names if counts[name] == 1)

    def _is_counted(self, name: str) -> bool:
        model = self.context.data_model_manager[self.typeof(name)]
        return bool(self.context.enable_nrt and model.contains_nrt_meminfo())

    def storevar(self, value: Value, name: str, argidx: int | None = None) -> None:
        if name not in self._fixed or self._is_counted(name):
            super().storevar(value, name, argidx)
        if name in self._fixed:
            self._fixed[name] = value

    def loadvar(self, name: str) -> Value:
        value = self._fixed.get(name)
        return super().loadvar(name) if value is None else value

    def delvar(self, name: str) -> None:
        if self._is_counted(name):
            super().delvar(name)

    def _pointer(self, array: ir.Var, index: ir.Var) -> Value | None:
        """Point at `array[index]`, if that is one entry of an array in C's order."""
        context, builder = self.context, self.builder
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        is_tuple = isinstance(index_kind, types.BaseTuple)
        kinds = list(index_kind) if is_tuple else [index_kind]
        if (
            context.enable_boundscheck
            or not isinstance(kind, types.Array)
            or (kind.layout, kind.ndim, kind.aligned) != ("C", len(kinds), True)
            or not all(isinstance(one, types.Integer) for one in kinds)
        ):
            return None
        fields, given = self.loadvar(array.name), self.loadvar(index.name)
        model, offset = context.data_model_manager[kind], None
        for axis, one in enumerate(kinds):
            i = builder.extract_value(given, axis) if is_tuple else given
            i = context.cast(builder, i, one, types.intp if one.signed else types.uintp)
            size = builder.extract_value(fields, [model.get_field_position("shape"), axis])
            if one.signed:
                i = builder.select(builder.icmp_signed("<", i, i.type(0)), builder.add(i, size), i)
            offset = i if offset is None else builder.add(builder.mul(offset, size), i)
        return builder.gep(model.get(builder, fields, "data"), [offset])

    def lower_getitem(
        self, result: types.Type, expr: ir.Expr, array: ir.Var, index: ir.Var, signature: Signature
    ) -> Value:
        if (pointer := self._pointer(array, index)) is None:
            return super().lower_getitem(result, expr, array, index, signature)
        element = self.typeof(array.name).dtype
        value = self.context.unpack_value(self.builder, element, pointer)
        return self.context.cast(self.builder, value, element, result)

    def lower_setitem(
        self, array: ir.Var, index: ir.Var, value: ir.Var, signature: Signature
    ) -> None:
        if (pointer := self._pointer(array, index)) is None:
            super().lower_setitem(array, index, value, signature)
        else:
            element = self.typeof(array.name).dtype
            self.context.pack_value(self.builder, element, self._cast_var(value, element), pointer)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "gradfit_lowering"
    lowering_class = _Lower


class Remembering:
    """A typing context that resolves each call once, although inference makes several rounds.

    It serves one function, since what a call resolves to depends on the caller's options.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._calls = context, dict[object, Signature]()

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def resolve_function_type(
        self, function: object, arguments: Sequence[types.Type], named: dict[str, types.Type]
    ) -> Signature:
        if (key := (function, *arguments, *dict(named).items())) not in self._calls:
            self._calls[key] = self._context.resolve_function_type(function, arguments, named)
        return self._calls[key]


def shortened(pipeline: PassManager) -> PassManager:
    """Use these passes, and leave out those for closures and for expressions of whole arrays."""
    pipeline.passes = [
        (_Lowering if kind is NativeLowering else kind, description)
        for kind, description in pipeline.passes
        if kind not in (InlineClosureLikes, NopythonRewrites)
    ]
    pipeline.add_pass_after(_EmitInPlace, IRProcessing)
    pipeline.finalize()
    return pipeline

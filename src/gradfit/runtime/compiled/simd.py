"""Vectors of doubles for Numba kernels.

LLVM's own vectoriser cannot hold a block of sums in registers, and gives up on loops that touch
many rows of one array. These vectors take Python's arithmetic, `min` and `max`, and LLVM
lowers them to whatever the processor has. A comparison gives 1.0 or 0.0 in each lane, so a formula
without branches serves numbers and vectors alike. Nothing here checks its bounds.
"""

import operator
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


def _has_wide_registers() -> bool:
    features = config.CPU_FEATURES
    return "+avx512f" in (
        binding.get_host_cpu_features().flatten() if features is None else features
    )


LANES = 8 if _has_wide_registers() else 4

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(DOUBLE, LANES)


class VectorType(types.Type):
    """Numba's type for `LANES` doubles in a register."""

    def __init__(self) -> None:
        super().__init__(name=f"vector{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, VECTOR)


vector = VectorType()
index = types.int64


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))


def repeat(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, INT32(0))
    return shuffle(builder, single, single, [0] * LANES)


def pointer_to(context: Any, builder: Any, kind: Any, array: Any, at: Any, to: Any = VECTOR) -> Any:
    fields = context.make_array(kind)(context, builder, array)
    item = cgutils.get_item_pointer(context, builder, kind, fields, list(at))
    return builder.bitcast(item, to.as_pointer())


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == vector:
        return value
    return repeat(builder, context.cast(builder, value, kind, types.float64))


def _define(function: Any, emit: Any) -> None:
    """Let `function` of two numbers take a vector in either place."""

    def typer(a: Any, b: Any) -> Any:
        return vector if vector in (a, b) else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(signature.args, args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    type_callable(function)(lambda context: typer)
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *kinds)(build)


def _arithmetic(name: str) -> Any:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(sign: str) -> Any:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(sign, a, b), VECTOR)


def _choice(sign: str) -> Any:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


for _function, _emit in {
    operator.add: _arithmetic("fadd"),
    operator.iadd: _arithmetic("fadd"),
    operator.sub: _arithmetic("fsub"),
    operator.mul: _arithmetic("fmul"),
    operator.truediv: _arithmetic("fdiv"),
    operator.gt: _comparison(">"),
    operator.lt: _comparison("<"),
    operator.le: _comparison("<="),
    max: _choice(">"),
    min: _choice("<"),
}.items():
    _define(_function, _emit)


def _unary(name: str) -> Any:
    def apply(typing: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            return call(builder, f"llvm.{name}.v{LANES}f64", VECTOR, *args)

        return vector(vector), build

    return intrinsic(apply)


sqrt, size = _unary("sqrt"), _unary("fabs")


def _reduction(emit: Any) -> Any:
    def reduce(typing: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
            value, half = args[0], LANES
            while half := half // 2:
                swapped = shuffle(builder, value, value, [k ^ half for k in range(LANES)])
                value = emit(builder, value, swapped)
            return builder.extract_element(value, INT32(0))

        return types.float64(vector), build

    return intrinsic(reduce)


total, greatest = _reduction(_arithmetic("fadd")), _reduction(_choice(">"))


@intrinsic
def list_lanes(typing: Any, flags: Any, first: Any, out: Any, found: Any) -> Any:
    """Write `first` + each lane whose flag is set to `out[found:]`. Returns the new length."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        chosen = builder.fcmp_ordered(">", args[0], VECTOR(None))
        lanes = ir.VectorType(INT64, LANES)(list(range(LANES)))
        pointer = pointer_to(context, builder, out, args[2], args[3:], to=INT64)
        name = f"llvm.masked.compressstore.v{LANES}i64"
        call(
            builder,
            name,
            ir.VoidType(),
            builder.add(lanes, repeat(builder, args[1])),
            pointer,
            chosen,
        )
        bits = builder.zext(builder.bitcast(chosen, ir.IntType(LANES)), INT64)
        return builder.add(args[3], builder.ctpop(bits))

    return index(vector, index, out, index), build


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return vector(types.float64), lambda context, builder, _, args: repeat(builder, args[0])


@intrinsic
def load(typing: Any, matrix: Any, j: Any, i: Any) -> Any:
    """`matrix[j, i:i + LANES]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(pointer_to(context, builder, matrix, args[0], args[1:]), align=8)

    return vector(matrix, index, index), build


@intrinsic
def store(typing: Any, matrix: Any, j: Any, i: Any, value: Any) -> Any:
    """`matrix[j, i:i + LANES] = value`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[3], pointer_to(context, builder, matrix, args[0], args[1:3]), align=8)

    return types.void(matrix, index, index, vector), build


@intrinsic
def product_error(typing: Any, a: Any, b: Any) -> Any:
    """What rounding takes from the product of two doubles, exactly."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return call(builder, "llvm.fma.f64", DOUBLE, *args, builder.fneg(builder.fmul(*args)))

    return types.float64(types.float64, types.float64), build


@intrinsic
def fma_four(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b[k] + c[k]` for each of four vectors."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, arg) for arg in args[1:]), strict=True)
        sums = [call(builder, f"llvm.fmuladd.v{LANES}f64", VECTOR, args[0], *x) for x in pairs]
        return context.make_tuple(builder, c, sums)

    return c(vector, b, c), build


def _four_pointers(context: Any, builder: Any, kind: Any, args: Any, down: bool) -> list[Any]:
    matrix, j, i = args[:3]
    places = [
        (builder.add(j, INT64(k)), i) if down else (j, builder.add(i, INT64(k * LANES)))
        for k in range(4)
    ]
    return [pointer_to(context, builder, kind, matrix, place) for place in places]


def _four_loader(down: bool) -> Any:
    def load_four(typing: Any, matrix: Any, j: Any, i: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointers = _four_pointers(context, builder, matrix, args, down)
            vectors = [builder.load(pointer, align=8) for pointer in pointers]
            return context.make_tuple(builder, signature.return_type, vectors)

        return types.UniTuple(vector, 4)(matrix, index, index), build

    return intrinsic(load_four)


load_down = _four_loader(down=True)  # `matrix[j:j + 4, i:i + LANES]`, as four vectors
load_along = _four_loader(down=False)  # `matrix[j, i:i + 4 * LANES]`, as four vectors


@intrinsic
def store_along(typing: Any, matrix: Any, j: Any, i: Any, vectors: Any) -> Any:
    """`matrix[j, i:i + 4 * LANES] = vectors`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointers = _four_pointers(context, builder, matrix, args, down=False)
        for pointer, value in zip(pointers, cgutils.unpack_tuple(builder, args[3]), strict=True):
            builder.store(value, pointer, align=8)

    return types.void(matrix, index, index, vectors), build


@intrinsic
def add_totals(typing: Any, matrix: Any, j: Any, i: Any, vectors: Any) -> Any:
    """Add the sum of each of four vectors to `matrix[j, i:i + 4]`."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        def fold(first: Any, second: Any, size: int, count: int) -> Any:
            even = [k for k in range(count) if not k & size]
            odd = [k + size for k in even]
            if count > LANES:  # Interleave the two inputs, in blocks of `size`.
                order = sorted(range(LANES), key=lambda k: (even[k] % LANES // size, k))
                even, odd = [even[k] for k in order], [odd[k] for k in order]
            return builder.fadd(*(shuffle(builder, first, second, x) for x in (even, odd)))

        a, b, c, d = cgutils.unpack_tuple(builder, args[3])
        totals = fold(fold(a, b, 1, 2 * LANES), fold(c, d, 1, 2 * LANES), 2, 2 * LANES)
        if LANES == 8:
            totals = fold(totals, totals, 4, LANES)
        pointer = pointer_to(context, builder, matrix, args[0], args[1:3], to=totals.type)
        builder.store(builder.fadd(builder.load(pointer, align=8), totals), pointer, align=8)

    return types.void(matrix, index, index, vectors), build

"""Emit the function through which Python, or another kernel, enters compiled code.

A kernel's entry checks the types of its arguments itself. It therefore needs neither Numba's
dispatcher, which only comes with the whole of Numba, nor Numba's wrapper, which is slow to compile.
It reads arrays through the structures that NumPy 2 keeps stable for C extensions.
"""

import sys
from collections.abc import Callable
from functools import reduce

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import CompileResult

from gradfit.runtime.compiled.instructions import INT32, INT64, Builder, Value, call
from gradfit.runtime.compiled.machine import CLASS, DTYPE, ENTRY
from gradfit.runtime.compiled.signatures import SCALARS, name_of

_BIT, _BYTE, _POINTER = ir.IntType(1), ir.IntType(8), cgutils.voidptr_t
# Every Python object starts with this header, whose last field is the object's class.
_HEADER = ir.LiteralStructType([ir.ArrayType(_BYTE, object.__basicsize__ - 8), _POINTER])
_SIZES = INT64.as_pointer()
_ARRAY = {
    "header": _HEADER,
    "data": _POINTER,
    "ndim": INT32,
    "shape": _SIZES,
    "strides": _SIZES,
    "base": _POINTER,
    "dtype": _POINTER,
    "flags": INT32,
}
_DTYPE = {
    "header": _HEADER,
    "class": _POINTER,
    "kind": _BYTE,
    "letter": _BYTE,
    "order": _BYTE,
    "number": INT32,
    "flags": INT64,
    "itemsize": INT64,
}
# For each layout, these are the flags of an array that matter, and the values that they must have.
_LAYOUTS, _WRITEABLE = {"C": (1, 1), "F": (3, 2), "A": (3, 0)}, 0x400
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


def for_python(compiled: CompileResult) -> ir.Module:
    """The entry takes a tuple of arguments, and returns NotImplemented if their types differ."""
    builder = _begin(compiled, ir.FunctionType(_POINTER, [_POINTER, _POINTER]))
    context, signature, given = (
        compiled.target_context,
        compiled.signature,
        builder.function.args[1],
    )
    api = context.get_python_api(builder)
    refusal = builder.append_basic_block()
    with builder.goto_block(refusal):
        builder.ret(call(builder, "Py_GetConstant", _POINTER, INT32(4)))  # Py_NotImplemented

    def require(condition: Value) -> None:
        builder.cbranch(condition, rest := builder.append_basic_block(), refusal)
        builder.position_at_end(rest)

    def fields_of(item: Value, kinds: tuple[types.Type, ...], owner: type) -> list[Value]:
        require(builder.icmp_unsigned("==", _class_of(builder, item), _class(builder, owner)))
        require(builder.icmp_signed("==", api.tuple_size(item), INT64(len(kinds))))
        return [unbox(api.tuple_getitem(item, k), kind) for k, kind in enumerate(kinds)]

    def unbox(item: Value, kind: types.Type) -> Value:
        if isinstance(kind, types.BaseTuple):
            fields = fields_of(item, tuple(kind), getattr(kind, "instance_class", tuple))
            return context.make_tuple(builder, kind, fields)
        if isinstance(kind, types.Array):
            require(_is_array(builder, item, kind))
            return _borrowed(compiled, builder, item, kind)
        if kind == types.none:
            require(builder.icmp_unsigned("==", item, api.borrow_none()))
            return context.get_dummy_value()
        require(_is_number(builder, item, kind))
        return _number(builder, item, kind, context.get_value_type(kind))

    def box(value: Value, kind: types.Type) -> Value:
        if isinstance(kind, types.Array):
            return _owned(compiled, builder, value, kind, given)
        if not isinstance(kind, types.BaseTuple):
            assert isinstance(kind, (types.Number, types.Boolean, types.NoneType)), kind
            return api.from_native_value(kind, value)
        whole = api.tuple_new(len(kind))
        for k, field in enumerate(kind):
            api.tuple_setitem(whole, k, box(builder.extract_value(value, k), field))
        if isinstance(kind, types.BaseNamedTuple):
            whole, plain = api.call(_class(builder, kind.instance_class), whole), whole
            api.decref(plain)
        return whole

    arguments = fields_of(given, signature.args, tuple)
    with builder.if_then(cgutils.is_not_null(builder, api.err_occurred())):  # An integer is huge.
        builder.ret(_POINTER(None))
    thread = api.save_thread()
    status, result = _call_body(compiled, builder, arguments)
    api.restore_thread(thread)
    with builder.if_then(status.is_ok):
        builder.ret(box(result, signature.return_type))
    context.call_conv.raise_error(builder, api, status)
    builder.ret(_POINTER(None))
    return builder.module


def for_kernels(compiled: CompileResult) -> ir.Module:
    """The entry is a C function that takes numbers and pointers, and returns nothing."""
    parameters = map(compiled.target_context.get_value_type, compiled.signature.args)
    builder = _begin(compiled, ir.FunctionType(ir.VoidType(), list(parameters)))
    _call_body(compiled, builder, list(builder.function.args))
    builder.ret_void()
    return builder.module


def _begin(compiled: CompileResult, kind: ir.FunctionType) -> Builder:
    module = compiled.target_context.create_module(ENTRY)
    return ir.IRBuilder(ir.Function(module, kind, ENTRY).append_basic_block())


def _call_body(
    compiled: CompileResult, builder: Builder, arguments: list[Value]
) -> tuple[Value, Value]:
    context, signature = compiled.target_context, compiled.signature
    body = context.declare_function(builder.module, compiled.fndesc)
    return context.call_conv.call_function(
        builder, body, signature.return_type, signature.args, arguments, attrs=("noinline",)
    )


def _symbol(builder: Builder, name: str) -> Value:
    return builder.module.globals.get(name) or ir.GlobalVariable(builder.module, _BYTE, name)


def _class(builder: Builder, kind: type) -> Value:
    return _symbol(builder, CLASS + name_of(kind))


def _class_of(builder: Builder, item: Value) -> Value:
    return builder.load(cgutils.gep(builder, builder.bitcast(item, _HEADER.as_pointer()), 0, 1))


def _field(builder: Builder, item: Value, layout: dict[str, ir.Type], name: str) -> Value:
    start = builder.bitcast(item, ir.LiteralStructType(layout.values()).as_pointer())
    return builder.load(cgutils.gep(builder, start, 0, list(layout).index(name)))


def _is_instance(builder: Builder, item: Value, kind: type) -> Value:
    found = call(
        builder, "PyType_IsSubtype", INT32, _class_of(builder, item), _class(builder, kind)
    )
    return builder.icmp_signed("!=", found, INT32(0))


def _test(builder: Builder, name: str, emit: Callable[..., None], *arguments: Value) -> Value:
    """Call a function that returns a bit, and that is emitted once for all the arguments."""
    if name not in builder.module.globals:
        kind = ir.FunctionType(_BIT, [argument.type for argument in arguments])
        function = ir.Function(builder.module, kind, name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        emit(ir.IRBuilder(function.append_basic_block()), *function.args)
    return builder.call(builder.module.globals[name], arguments)


def _is_number(builder: Builder, item: Value, kind: types.Type) -> Value:
    def emit(builder: Builder, item: Value) -> None:
        for one in (one for one, name in SCALARS.items() if name == str(kind)):
            with builder.if_then(_is_instance(builder, item, one)):
                builder.ret(_BIT(1))
        builder.ret(_BIT(0))

    return _test(builder, f"is_{kind}", emit, item)


def _number(builder: Builder, item: Value, kind: types.Type, wanted: ir.Type) -> Value:
    if isinstance(kind, types.Float):
        return builder.fptrunc(call(builder, "PyFloat_AsDouble", ir.DoubleType(), item), wanted)
    if isinstance(kind, types.Boolean):
        return builder.trunc(call(builder, "PyObject_IsTrue", INT32, item), wanted)
    function = "PyLong_AsLongLong" if kind.signed else "PyLong_AsUnsignedLongLongMask"
    return builder.trunc(call(builder, function, INT64, item), wanted)


def _is_array(builder: Builder, item: Value, kind: types.Array) -> Value:
    def emit(builder: Builder, item: Value, mask: Value, *wanted: Value) -> None:
        with builder.if_then(builder.not_(_is_instance(builder, item, np.ndarray))):
            builder.ret(_BIT(0))
        dtype = _field(builder, item, _ARRAY, "dtype")
        found = (
            builder.and_(_field(builder, item, _ARRAY, "flags"), mask),
            _field(builder, item, _ARRAY, "ndim"),
            _field(builder, dtype, _DTYPE, "kind"),
            _field(builder, dtype, _DTYPE, "itemsize"),
        )
        is_native = builder.icmp_signed(
            "!=", _field(builder, dtype, _DTYPE, "order"), _BYTE(_SWAPPED)
        )
        same = [builder.icmp_signed("==", *pair) for pair in zip(found, wanted, strict=True)]
        builder.ret(reduce(builder.and_, same, is_native))

    (mask, flags), dtype = _LAYOUTS[kind.layout], np.dtype(str(kind.dtype))
    access = INT32(mask | _WRITEABLE), INT32(flags | _WRITEABLE * kind.mutable)
    form = INT32(kind.ndim), _BYTE(ord(dtype.kind)), INT64(dtype.itemsize)
    return _test(builder, "is_array", emit, item, *access, *form)


def _borrowed(compiled: CompileResult, builder: Builder, item: Value, kind: types.Array) -> Value:
    """Return Numba's form of an array. It counts no references, since the caller holds one."""
    context = compiled.target_context
    model = context.data_model_manager[kind]
    shape, strides = (
        [builder.load(builder.gep(sizes, [INT64(k)])) for k in range(kind.ndim)]
        for sizes in (_field(builder, item, _ARRAY, name) for name in ("shape", "strides"))
    )
    data = context.get_data_type(kind.dtype).as_pointer()
    fields = {
        "parent": item,
        "nitems": reduce(builder.mul, shape, INT64(1)),
        "itemsize": INT64(np.dtype(str(kind.dtype)).itemsize),
        "data": builder.bitcast(_field(builder, item, _ARRAY, "data"), data),
        "shape": cgutils.pack_array(builder, shape, INT64),
        "strides": cgutils.pack_array(builder, strides, INT64),
    }
    array = model.get_value_type()(None)
    for name, value in fields.items():
        array = model.set(builder, array, value, name)
    return array


def _owned(
    compiled: CompileResult, builder: Builder, value: Value, kind: types.Array, given: Value
) -> Value:
    """Return an array to Python. A view of an argument keeps all the arguments alive."""
    context = compiled.target_context
    array = context.make_array(kind)(context, builder, value)
    with builder.if_then(cgutils.is_null(builder, array.meminfo)):
        array.meminfo = call(builder, "NRT_meminfo_new_from_pyobject", _POINTER, given, given)
    fields, dtype = builder.bitcast(array._getpointer(), _POINTER), DTYPE + str(kind.dtype)
    form = _class(builder, np.ndarray), INT32(kind.ndim), INT32(int(kind.mutable))
    adapt = "NRT_adapt_ndarray_to_python_acqref"
    item = call(builder, adapt, _POINTER, fields, *form, _symbol(builder, dtype))
    call(builder, "NRT_MemInfo_release", ir.VoidType(), array.meminfo)
    return item

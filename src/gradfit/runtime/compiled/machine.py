"""Load machine code into this process.

This takes LLVM's linker and two of Numba's C extensions, but not Numba's Python, whose import would
be most of a short run.
"""

import builtins
import ctypes
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import NamedTuple

import numpy as np
from llvmlite import binding as llvm

from gradfit.errors import GradfitError

# This is the symbol of the function that is called from outside.
ENTRY = "gradfit.entry"
# A symbol that starts with one of these stands for a Python object: a class, or a NumPy dtype.
CLASS, DTYPE = "gradfit.class.", "gradfit.dtype."
_METH_O = 8  # This flag gives a built-in function one argument.
# Numba binds these to Python's own C library, since a process on Windows may hold several.
MATH = (
    r"(a?(sin|cos|tan)h?|atan2|exp|expm1|log|log1[0p]|pow|sqrt|fabs|fmod|floor|ceil|trunc|round)f?"
)

NUMBA = Path(find_spec("numba").origin).parent  # type: ignore[arg-type, union-attr]

# Machine code refers to these by their addresses, so they must last as long as the process.
_kept: list[object] = []


class Code(NamedTuple):
    """A function and all that it calls, as object files, with the symbols that they lack."""

    objects: tuple[bytes, ...]
    symbols: tuple[str, ...]


@cache
def processor() -> tuple[str, str, str]:
    """Return the platform, the model and the features that machine code is made for."""
    model = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if model.lower() == "generic" else None)
    if features is None:
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask every kind of processor.
            features = ""
        if os.environ.get("NUMBA_ENABLE_AVX") == "0":
            features = features.replace("+avx", "-avx")
    return llvm.get_process_triple(), model, features


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, model, features = processor()
    target = llvm.Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(model, features, 3, relocation, "jitdefault", jit=True)


def load(code: Code) -> int:
    """Return the address of the entry. It has a linker of its own, so no two symbols can clash."""
    llvm.check_jit_execution()
    # Making a linker also lets LLVM search the libraries of this process.
    _kept.append(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine()))
    for symbol in code.symbols:
        if address := _address_of(symbol):
            llvm.add_symbol(symbol, address)
        elif not llvm.address_of_symbol(
            symbol
        ):  # LLVM would say nothing, and the call would crash.
            raise GradfitError(
                f"The compiled code needs {symbol}, which is missing on {processor()[0]}."
            )
    for content in code.objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    return int(engine.get_function_address(ENTRY))


def _address_of(symbol: str) -> int:
    """Find a symbol as Numba would. LLVM itself finds those of Python and the C library."""
    if symbol.startswith(CLASS):
        _kept.append(found := resolve_name(symbol.removeprefix(CLASS)))
        return id(found)
    if symbol.startswith(DTYPE):
        return id(np.dtype(symbol.removeprefix(DTYPE)))
    if re.fullmatch(MATH, symbol):
        symbol = f"numba_{symbol}"
    match symbol.split("_", 1):
        case "PyExc", name:
            return id(getattr(builtins, name))
        case "numba", name:
            return int(_extension("numba._helperlib").c_helpers.get(name, 0))
        case "NRT", name:
            return int(_allocator().c_helpers.get(name, 0))
    return 0


@cache
def _allocator() -> ModuleType:
    module = _extension("numba.core.runtime._nrt_python")
    module.memsys_use_cpython_allocator()  # Numba does the same when it is imported.
    return module


@cache
def _extension(name: str) -> ModuleType:
    """Load a C extension of Numba's without the packages around it."""
    if name in sys.modules:
        return sys.modules[name]
    spec = PathFinder.find_spec(name, [str(NUMBA.joinpath(*name.split(".")[1:-1]))])
    if spec and spec.loader:
        with suppress(ImportError):  # On Windows, a package may have to say where its DLLs are.
            spec.loader.exec_module(module := module_from_spec(spec))
            sys.modules.pop(name, None)  # A later import must bind it to its package, as usual.
            return module
    return import_module(name)


class _Method(ctypes.Structure):
    """This is Python's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def as_built_in(name: str, address: int) -> Callable[[object], object]:
    """Make a Python function of one argument from the address of its machine code."""
    _kept.append(method := _Method(name.encode(), address, _METH_O, None))
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    make = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    return make(ctypes.addressof(method), None, None)

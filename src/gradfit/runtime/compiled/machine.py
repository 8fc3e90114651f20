"""Load machine code into this process.

This takes LLVM's linker and two of Numba's C extensions, but not Numba's Python, whose import would
be most of a short run.
"""

import builtins
import ctypes
import os
import sys
from collections.abc import Callable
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

# This is the symbol of the function that is called from outside.
ENTRY = "gradfit.entry"
# A symbol that starts with one of these stands for a Python object: a class, or a NumPy dtype.
CLASS, DTYPE = "gradfit.class.", "gradfit.dtype."
_METH_O = 8  # This flag gives a built-in function one argument.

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
    for symbol in code.symbols:
        if address := _address_of(symbol):
            llvm.add_symbol(symbol, address)
    _kept.append(engine := llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine()))
    for content in code.objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(content))
    engine.finalize_object()
    return int(engine.get_function_address(ENTRY))


def _address_of(symbol: str) -> int | None:
    """Find a symbol as Numba would. LLVM itself finds those of Python and the C library."""
    if symbol.startswith(CLASS):
        _kept.append(found := resolve_name(symbol.removeprefix(CLASS)))
        return id(found)
    if symbol.startswith(DTYPE):
        return id(np.dtype(symbol.removeprefix(DTYPE)))
    match symbol.split("_", 1):
        case "PyExc", name:
            return id(getattr(builtins, name))
        case "numba", name:
            return int(_extension("numba._helperlib").c_helpers[name])
        case "NRT", name:
            return int(_allocator().c_helpers[name])
    return None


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
    if spec is None or spec.loader is None:
        return import_module(name)
    spec.loader.exec_module(module := module_from_spec(spec))
    sys.modules.pop(name, None)  # A later import must bind it to its package, as usual.
    return module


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

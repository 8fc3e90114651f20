"""Machine code finds its symbols as it would under Numba, or is refused with an error."""

import ctypes
import re

import pytest
from llvmlite import binding as llvm
from numba import _helperlib
from numba.core.intrinsics import INTR_MATH

from gradfit.errors import GradfitError
from gradfit.runtime.compiled import machine
from gradfit.runtime.compiled.symbols import undefined_symbols

# The IR names neither `cos`, nor `memcpy`, nor what Windows calls to grow a stack.
HIDDEN_CALLS = """
@"gradfit.class.builtins:int" = external global i8
@own = common global ptr null
declare void @_named(ptr, ptr, ptr)
define double @gradfit.entry(double %x, ptr %from, i64 %size) {
    %room = alloca [9000 x i8]
    call void @llvm.memcpy.p0.p0.i64(ptr %room, ptr %from, i64 %size, i1 false)
    call void @_named(ptr %room, ptr @own, ptr @"gradfit.class.builtins:int")
    %y = call double @llvm.cos.f64(double %x)
    ret double %y
}
"""


def entry_that_calls(name):
    text = f"""
        declare double @{name}(double)
        define double @gradfit.entry(double %x) {{
            %y = call double @{name}(double %x)
            ret double %y
        }}"""
    content = machine.target_machine().emit_object(llvm.parse_assembly(text))
    address = machine.load(machine.Code((content,), tuple(undefined_symbols(content))))
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)


@pytest.mark.parametrize(
    ("triple", "own"),
    [
        ("x86_64-linux-gnu", []),
        ("aarch64-linux-gnu", []),
        ("arm64-apple-darwin", []),
        ("x86_64-pc-windows-msvc-elf", ["__chkstk"]),
    ],
)
def test_the_calls_that_llvm_adds_are_listed_on_every_platform(triple, own):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple).create_target_machine(codemodel="large", jit=True)
    module = llvm.parse_assembly(f'target triple = "{triple}"{HIDDEN_CALLS}')
    module.data_layout = str(target.target_data)
    expected = {"gradfit.class.builtins:int", "_named", "memcpy", "cos", *own}
    assert set(undefined_symbols(target.emit_object(module))) == expected


@pytest.mark.parametrize("name", ["nowhere", "numba_nowhere", "NRT_nowhere"])
def test_a_missing_symbol_is_an_error(name):
    with pytest.raises(GradfitError, match=f"needs {name}, which is missing"):
        entry_that_calls(name)


def test_the_c_library_is_the_one_that_numba_uses():
    assert {name for name in _helperlib.c_helpers if re.fullmatch(machine.MATH, name)} == INTR_MATH
    assert machine._address_of("log1p") == _helperlib.c_helpers["log1p"]
    assert (entry_that_calls("cos")(0), entry_that_calls("erfc")(0)) == (1, 1)


def test_avx_can_be_turned_off_as_in_numba(monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_AVX", "0")
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    assert "+avx" not in machine.processor.__wrapped__()[2]

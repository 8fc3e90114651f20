"""Compile every GPU kernel with CuPy and NVRTC, which needs no GPU: `make gpu-kernels`.

This uses private names of CuPy, whose public way to compile is to launch.
"""

import inspect

import numpy as np
from cupy._core import core
from cupy.cuda.compiler import _NVRTCProgram
from cupyx.jit import _compile, _cuda_types

from gradfit.rows.gpu import kernels

# These are the oldest GPU that CUDA 13 serves, and the H100.
ARCHITECTURES = "75", "90"


def argument_types(function, X_type):
    arrays = {"X": X_type, "marks": bool}
    return tuple(
        _cuda_types.CArray(arrays.get(name, float), 1, True, True)
        if kind is kernels.Array
        else _cuda_types.Scalar(kind)
        for name, kind in inspect.get_annotations(function).items()
        if name != "return"
    )


def compile_kernel(name, kernel, X_type=np.float64):
    types, attributes = argument_types(kernel._func, X_type), ['extern "C"', "__global__"]
    source = _compile.transpile(kernel._func, attributes, "numpy", types, _cuda_types.void)
    options = core.assemble_cupy_compiler_options(source.options)
    options = core.add_runtime_include_dirs(core.add_cupy_include_dirs(options))
    for architecture in ARCHITECTURES:
        code, _ = _NVRTCProgram(source.code, method="cubin").compile(
            (*options, "--device-as-default-execution-space", f"-arch=sm_{architecture}")
        )
        print(f"{name}, {np.dtype(X_type)}, sm_{architecture}: {len(code):,} bytes")


if __name__ == "__main__":
    for rule in "evaluate", "query_band", "check_dual":
        for X_type in np.float64, np.float32:
            compile_kernel(rule, kernels.sweep_for(getattr(kernels, rule)), X_type)
    for name in "fold", "replace_by_loss":
        compile_kernel(name, getattr(kernels, name))

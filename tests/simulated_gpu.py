"""A stand-in for CuPy, so that the GPU's code runs in the tests of a machine that has none.

Its arrays refuse to mix with NumPy's, as CuPy's do. Its kernels run as Python, a thread at a time
from one barrier to the next, with shared memory that starts as NaN and checks its bounds.
"""

import inspect
import math
import operator
import sys
import textwrap
from contextlib import nullcontext
from itertools import zip_longest
from types import ModuleType, SimpleNamespace

import numpy as np


class OutOfMemoryError(MemoryError):
    pass


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A host array was used on the GPU.")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrapped, value))
    return value._values if isinstance(value, Array) else value


def _on_gpu(function):
    def call(*given, **named):
        with np.errstate(all="ignore"):
            result = function(*_unwrapped(given), **named)
        return Array(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result

    return call


class Array:
    __array_ufunc__, device, memory = None, SimpleNamespace(id=0), math.inf

    def __init__(self, values):
        if values.nbytes > self.memory:
            raise OutOfMemoryError(f"Out of memory allocating {values.nbytes:,} bytes.")
        self._values = values

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes"):
            return getattr(self._values, name)
        if name in ("all", "astype", "copy", "max", "reshape", "sort", "sum", "take"):
            return _on_gpu(getattr(self._values, name))
        raise AttributeError(name)

    T = property(lambda self: Array(self._values.T))

    def get(self, out=None):
        if out is None:
            return self._values.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self._values
        return out

    def set(self, values):
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        self._values[...] = values


for _name in "add sub mul truediv floordiv matmul gt abs iadd isub imul getitem setitem".split():  # noqa: SIM905
    setattr(Array, f"__{_name}__", _on_gpu(getattr(operator, _name)))
Array.__rmul__, Array.__len__, Array.__bool__ = Array.__mul__, _on_gpu(len), _on_gpu(bool)


class Pointer:
    def __init__(self, values, start=0):
        self._values, self._start = values, start

    def __add__(self, offset):
        return Pointer(self._values, self._start + offset)

    def __getitem__(self, place):
        assert place >= 0
        return self._values[self._start + place]

    def __setitem__(self, place, value):
        assert place >= 0
        self._values[self._start + place] = value


class Kernel:
    def __init__(self, function):
        source = textwrap.dedent(inspect.getsource(function)).replace("jit.syncthreads()", "yield")
        names = function.__globals__ | inspect.getclosurevars(function).nonlocals
        exec(source[source.index("def ") :] + "    yield\n", names)
        self._thread = names[function.__name__]

    def __call__(self, grid, block, arguments, shared_mem):
        (jit.gridDim.x,), (threads,) = grid, block
        assert threads <= 1024
        given = _unwrapped(arguments)
        assert all(np.ndim(own) < 2 for own in given)
        given = [Pointer(own) if np.ndim(own) else np.asarray(own).item() for own in given]
        with np.errstate(all="ignore"):
            for jit.blockIdx.x in range(grid[0]):
                jit.memories, jit.dynamic_values = [], shared_mem // 8
                # Threads go last to first in every other block, to show up a missing barrier.
                order = range(threads)[:: -1 if jit.blockIdx.x % 2 else 1]
                for _ in zip_longest(*(self._run(me, given) for me in order)):
                    pass
                assert sum(len(own._values) for own in jit.memories) <= 48 * 1024 / 8

    def _run(self, me, given):
        jit.threadIdx.x, jit.declared = me, 0
        yield from self._thread(*given)


def _shared_memory(dtype, size):
    if jit.declared == len(jit.memories):
        jit.memories.append(Pointer(np.full(size or jit.dynamic_values, np.nan, dtype)))
    jit.declared += 1
    return jit.memories[jit.declared - 1]


jit = SimpleNamespace(
    rawkernel=lambda mode, device=False: (lambda function: function) if device else Kernel,
    range=lambda stop, unroll: range(stop),
    shared_memory=_shared_memory,
    **{name: SimpleNamespace(x=0) for name in ("threadIdx", "blockIdx", "gridDim")},
)


def _elementwise(function):
    on_gpu = _on_gpu(function)
    return lambda *given: (on_gpu if isinstance(given[0], Array) else function)(*given)


def _modules():
    cupy, cupyx, scipy = map(ModuleType, ["cupy", "cupyx", "cupyx.scipy"])
    for name in (
        "arange",
        "ascontiguousarray",
        "concatenate",
        "flatnonzero",
        "full",
        "ones",
        "zeros",
    ):
        setattr(cupy, name, _on_gpu(getattr(np, name)))
    for name in "absolute", "exp", "isfinite", "maximum", "sqrt":
        setattr(cupy, name, _elementwise(getattr(np, name)))
    cupy.empty = lambda shape, dtype=float: Array(np.full(shape, np.nan, dtype))
    cupy.ndarray, cupy.asarray = Array, lambda values: Array(np.array(values))
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=lambda: None)
    cupy.cuda = SimpleNamespace(
        Device=nullcontext,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0),
    )
    cupyx.empty_pinned = np.empty
    cupyx.jit, scipy.special = jit, SimpleNamespace(erfc=math.erfc)
    return {module.__name__: module for module in (cupy, cupyx, scipy)}


MODULES = _modules()


def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except ImportError, RuntimeError:
        return False


def gpu(monkeypatch):
    """CuPy if there is a GPU, and otherwise the stand-in."""
    if not has_gpu():
        for name, module in MODULES.items():
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr("gradfit.rows.gpu.kernels.MAX_BLOCKS", 2)
    monkeypatch.setattr("gradfit.rows.gpu.rows.SWEPT_ROWS", 900)
    monkeypatch.setattr("gradfit.rows.gpu.rows.TILE_VALUES", 9000)
    monkeypatch.setattr("gradfit.rows.gpu.rows.HOST_VALUES", 6000)
    return sys.modules["cupy"]

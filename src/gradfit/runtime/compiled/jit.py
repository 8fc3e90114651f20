"""Compile functions with Numba and cache them. Its options are chosen only here."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
lazy from numba.core.ccallback import CFunc
lazy from numba.core.sigutils import normalize_signature

from gradfit.runtime.compiled.cache import Cache
from gradfit.runtime.compiled.linking import HelperCode, KernelCode, SharedCode, compiler_of
from gradfit.runtime.forking import held_across_fork

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
REORDER = frozenset({"reassoc", "contract", "nsz", "arcp"})
# Loops of a few turns are quicker if their sums keep their order, and so are not vectorised.
IN_ORDER = REORDER - {"reassoc"}
# Error-free transformations need this, since any reordering would undo them.
STRICT: frozenset[str] = frozenset()


type Function = Callable[..., object]
# A compiled function takes vectors and raw pointers too, which no Python type describes.
type Compiled = Callable[..., Any]

# Numba holds this lock while it compiles or loads a kernel.
held_across_fork.append(global_compiler_lock._lock)


def _options(math: frozenset[str], allocates: bool) -> dict[str, object]:
    return {
        "nopython": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "fastmath": set(math),
        "_nrt": allocates,
    }


class Kernel(CPUDispatcher):
    """A function that Python calls. To compiled callers it is a helper, and so needs no wrapper."""

    # This is called before a kernel is compiled, with the kernel and the types of its arguments.
    on_miss: ClassVar[Callable[[Kernel, object], None] | None] = None

    def __init__(self, function: Function, math: frozenset[str], allocates: bool) -> None:
        self._as_helper = partial(helper, function, math=math, allocates=allocates)
        options = _options(math, allocates) | {"nogil": True}
        super().__init__(function, {}, options, compiler_of(KernelCode))
        self.cache = self._cache = Cache(function)

    def compile(self, signature: object) -> object:
        if (on_miss := Kernel.on_miss) and not self.cache.has(signature):
            on_miss(self, signature)
        with global_compiler_lock, self.cache.turn(signature):
            return super().compile(signature)

    @cached_property
    def _numba_type_(self) -> numba.types.Dispatcher:
        self._helper = self._as_helper()  # A type refers to it only weakly.
        return numba.typeof(self._helper)

    def __reduce__(self) -> str:
        return str(self.__name__)  # Another process imports it, and so finds its cache.


def kernel(
    function: Function | None = None, *, math: frozenset[str] = REORDER, allocates: bool = True
) -> Compiled:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    One that makes no arrays need not count references, which can cost more than a short loop.
    """
    if function is None:
        return partial(kernel, math=math, allocates=allocates)
    return Kernel(function, math, allocates)


def callback(function: Function, signature: str, cached: bool) -> CFunc:
    """Compile a function that kernels call by its address."""
    # `numba.cfunc` does the same, but compiles before its cache can be replaced.
    options = {"error_model": "numpy"}
    compiled = CFunc(function, normalize_signature(signature), {}, options, compiler_of(KernelCode))
    if cached:
        compiled._cache = Cache(function)  # type: ignore[attr-defined]
    compiled.compile()
    return compiled


def scalar_function(function: Callable[[float], float]) -> Compiled:
    """Compile a user's function from one double to one double, at once."""
    plain = getattr(function, "py_func", function)
    if not inspect.isfunction(plain):  # Numba cannot compile `abs` or `np.tanh` themselves.
        return scalar_function(lambda value: function(value))
    return numba.njit("float64(float64)", error_model="numpy")(plain)


def helper(
    function: Function | None = None,
    *,
    math: frozenset[str] = REORDER,
    allocates: bool = False,
    shared: bool = False,
) -> Compiled:
    """Compile a function that only kernels call. Unless it allocates, it counts no references.

    A `shared` one is never inlined, and its machine code is made once for all the kernels.
    """
    if function is None:
        return partial(helper, math=math, allocates=allocates, shared=shared)
    options = _options(math, allocates) | {"no_cpython_wrapper": True}
    return CPUDispatcher(function, {}, options, compiler_of(SharedCode if shared else HelperCode))

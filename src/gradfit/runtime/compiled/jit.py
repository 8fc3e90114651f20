"""Mark functions to be compiled. Numba is imported only when the cache lacks one of them."""

import inspect
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial, update_wrapper
from typing import Any, ClassVar

lazy import numba
lazy from numba.core.ccallback import CFunc
lazy from numba.core.registry import CPUDispatcher

from gradfit.runtime.compiled import machine
from gradfit.runtime.compiled.cache import Cache
from gradfit.runtime.compiled.signatures import Description, describe
from gradfit.runtime.forking import held_across_fork
from gradfit.runtime.progress import announce_compiling
lazy from gradfit.runtime.compiled.extension import numba_type
lazy from gradfit.runtime.compiled.linking import code_of, dispatcher_of

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
REORDER = frozenset({"reassoc", "contract", "nsz", "arcp"})
# Loops of a few turns are quicker if their sums keep their order, and so are not vectorised.
IN_ORDER = REORDER - {"reassoc"}
# Error-free transformations need this, since any reordering would undo them.
STRICT: frozenset[str] = frozenset()


type Function = Callable[..., object]
# A compiled function takes vectors and raw pointers too, which no Python type describes.
type Compiled = Callable[..., Any]
# An entry takes a tuple of arguments, and returns NotImplemented unless it suits their types.
type Entry = Callable[[object], object]

# A thread holds this while it compiles or loads anything.
held_across_fork.append(_LOCK := threading.RLock())


class Helper:
    """A function that is compiled into the kernels that call it. Python runs it as it is."""

    __name__: str

    def __init__(
        self, function: Function, math: frozenset[str], allocates: bool, shared: bool = False
    ) -> None:
        update_wrapper(self, function)
        self.py_func, self._options = function, (math, allocates, shared)

    def __call__(self, *arguments: object) -> object:
        return self.py_func(*arguments)

    @cached_property
    def _dispatcher(self) -> CPUDispatcher:
        return dispatcher_of(self.py_func, *self._options)

    @property
    def _numba_type_(self) -> numba.types.Dispatcher:
        return numba.typeof(self._dispatcher)

    def _load(self, cache: Cache, signature: list[Description], for_python: bool) -> int:
        with _LOCK, cache.turn(signature):
            if (code := cache.load(signature)) is None:
                announce_compiling()
                cache.save(signature, code := code_of(self._dispatcher, signature, for_python))
            return machine.load(code)

    def __reduce__(self) -> str:
        return self.__name__  # Another process imports it, and so finds its cache.


class Kernel(Helper):
    """A function whose machine code Python calls, with a version for each list of types."""

    # This is called before a kernel is compiled, with the kernel and the types of its arguments.
    on_miss: ClassVar[Callable[[Kernel, list[Description]], None] | None] = None

    def __init__(self, function: Function, math: frozenset[str], allocates: bool) -> None:
        super().__init__(function, math, allocates)
        self.cache = Cache(function)
        self._entries: list[tuple[list[Description], Entry]] = []

    @property
    def signatures(self) -> list[list[Description]]:
        return [signature for signature, _ in self._entries]

    def __call__(self, *arguments: object) -> object:
        for _, entry in self._entries:
            if (result := entry(arguments)) is not NotImplemented:
                return result
        result = self.compile(list(map(describe, arguments)))(arguments)
        assert result is not NotImplemented
        return result

    def compile(self, signature: list[Description]) -> Entry:
        """Return the entry for these types, from this process, the cache or the compiler."""
        if (on_miss := Kernel.on_miss) and not self.cache.has(signature):
            on_miss(self, signature)
        with _LOCK:
            if signature not in self.signatures:
                address = self._load(self.cache, signature, for_python=True)
                self._entries.append((signature, machine.as_built_in(self.__name__, address)))
            return self._entries[self.signatures.index(signature)][1]


def kernel(
    function: Function | None = None, *, math: frozenset[str] = REORDER, allocates: bool = True
) -> Compiled:
    """Compile a function that Python calls. It releases the GIL and is cached on disk.

    It takes its arguments by position: numbers, None, arrays, and tuples of these, named or not.
    One that makes no arrays need not count references, which can cost more than a short loop.
    """
    if function is None:
        return partial(kernel, math=math, allocates=allocates)
    return Kernel(function, math, allocates)


def helper(
    function: Function | None = None,
    *,
    math: frozenset[str] = REORDER,
    allocates: bool = False,
    shared: bool = False,
) -> Compiled:
    """Compile a function for kernels to call. Unless it allocates, it counts no references.

    A `shared` one is never inlined, and its machine code is made once for all the kernels.
    """
    if function is None:
        return partial(helper, math=math, allocates=allocates, shared=shared)
    return Helper(function, math, allocates, shared)


def callback(function: Function, signature: Sequence[Description]) -> int:
    """Compile and cache a function that returns nothing. Kernels call it by the address given."""
    return Helper(function, STRICT, allocates=False)._load(Cache(function), [*signature], False)


def user_callback(function: Function, signature: Sequence[Description]) -> CFunc:
    """Compile a callback that runs a user's code, which may need any part of Numba."""
    return numba.cfunc(numba.void(*map(numba_type, signature)), error_model="numpy")(function)


def scalar_function(function: Callable[[float], float]) -> Compiled:
    """Compile a user's function from one double to one double, at once."""
    plain = getattr(function, "py_func", function)
    if not inspect.isfunction(plain):  # Numba cannot compile `abs` or `np.tanh` themselves.
        return scalar_function(lambda value: function(value))
    announce_compiling()
    return numba.njit("float64(float64)", error_model="numpy")(plain)

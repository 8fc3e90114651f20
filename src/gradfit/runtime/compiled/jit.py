"""Compile functions with Numba and cache them. Its options are chosen only here."""

import hashlib
import inspect
import pickle
import zlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing import Signature
lazy from numba.core.ccallback import CFunc
lazy from numba.core.compiler import CompileResult
lazy from numba.core.runtime import rtsys
lazy from numba.core.sigutils import normalize_signature

from gradfit.runtime.compiled.linking import Helper, Kernel, Shared, compiler_of
from gradfit.runtime.forking import held_across_fork

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
REORDER = frozenset({"reassoc", "contract", "nsz", "arcp"})
# Loops of a few turns are quicker if their sums keep their order, and so are not vectorised.
IN_ORDER = REORDER - {"reassoc"}
# Error-free transformations need this, since any reordering would undo them.
STRICT: frozenset[str] = frozenset()


def compiled_sources() -> list[Path]:
    """List every file whose text can end up in machine code."""
    package = Path(__file__).parents[2]
    patterns = (
        "runtime/compiled/*.py",
        "**/kernels/*.py",
        "losses/families.py",
        "losses/formulas.py",
    )
    return sorted(path for pattern in patterns for path in package.glob(pattern))


_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, compiled_sources()))).hexdigest()[:8]
_COMPILERS = {kind: compiler_of(kind) for kind in (Helper, Kernel, Shared)}

type Function = Callable[..., object]
# A compiled function takes vectors and raw pointers too, which no Python type describes.
type Compiled = Callable[..., Any]

# Numba holds this lock while it compiles or loads a kernel.
held_across_fork.append(global_compiler_lock._lock)


class _CheckedFiles(IndexDataCacheFile):
    """A function's cache files. Whatever cannot be read, or fails its checksum, is a miss.

    LLVM runs damaged code or aborts on it. Each entry also holds its key, because a failed
    write can leave the index pointing at the code for another signature.
    """

    def _load_index(self) -> dict[Hashable, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # Unpickling garbage raises many kinds.
            return {}

    def save(self, key: Hashable, data: object) -> None:
        entry = self._dump((self._version, key, data))
        super().save(key, (zlib.crc32(entry), entry))

    def load(self, key: Hashable) -> object:
        try:
            checksum, entry = super().load(key)
            if checksum != zlib.crc32(entry):
                return None
            version, stored_key, data = pickle.loads(entry)
        except Exception:
            return None
        return data if (version, stored_key) == (self._version, key) else None


class _Cache(FunctionCache):
    """Numba's cache, which here never stops a fit, and loads without importing the compiler.

    That import, with SciPy's, is a third of a short run. Cached code needs only the runtime, and a
    miss still imports the rest.
    """

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CheckedFiles

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        try:
            with suppress(OSError):  # The folder is full or read-only.
                super().save_overload(signature, result)
        except RuntimeError as error:
            # A Ctrl-C while LLVM runs is lost in the callback that should have kept the object.
            if "no compiled object" not in str(error):
                raise
            raise KeyboardInterrupt from None


def _cache_for(function: Function) -> FunctionCache | NullCache:
    # Numba names a cache file after the function and overlooks edits to callees in other files.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return _Cache(function)
    except RuntimeError, OSError:  # There is nowhere to write a cache.
        return NullCache()


def _options(math: frozenset[str], allocates: bool) -> dict[str, object]:
    return {
        "nopython": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "fastmath": set(math),
        "_nrt": allocates,
    }


class _Kernel(CPUDispatcher):
    """A function that Python calls. To compiled callers it is a helper, and so needs no wrapper."""

    def __init__(self, function: Function, math: frozenset[str], allocates: bool) -> None:
        self._as_helper = partial(helper, function, math=math, allocates=allocates)
        cache = _cache_for(function)
        options = _options(math, allocates) | {"nogil": True}
        super().__init__(function, {}, options, _COMPILERS[Kernel])
        self._cache = cache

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
    return _Kernel(function, math, allocates)


def callback(function: Function, signature: str, cached: bool) -> CFunc:
    """Compile a function that kernels call by its address."""
    # `numba.cfunc` does the same, but compiles before its cache can be replaced.
    cache = _cache_for(function) if cached else NullCache()
    compiled = CFunc(function, normalize_signature(signature), {}, {"error_model": "numpy"})
    compiled._cache = cache  # type: ignore[attr-defined]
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
    return CPUDispatcher(function, {}, options, _COMPILERS[Shared if shared else Helper])

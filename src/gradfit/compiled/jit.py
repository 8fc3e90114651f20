"""The one place where Numba's options are chosen."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning.
REORDER = frozenset({"reassoc", "contract", "nsz", "arcp"})
# For values known to be finite: this also lets a running maximum vectorise.
FINITE = REORDER | {"nnan", "ninf"}
# For error-free transformations, which any reordering would undo.
STRICT: frozenset[str] = frozenset()


def _digest_of_compiled_sources() -> str:
    package = Path(__file__).parent.parent
    paths = [package / "losses.py", *package.glob("compiled/*.py"), *package.glob("*/kernels/*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:8]


_DIGEST = _digest_of_compiled_sources()
_SHARED = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any] | None = None, *, math: frozenset[str] = REORDER) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if function is None:
        return partial(kernel, math=math)
    # Numba names a cache file after the function and overlooks edits to callees in other files.
    function.__qualname__ += f"_{_DIGEST}"
    compile_with = partial(numba.njit, function, nogil=True, fastmath=set(math), **_SHARED)
    try:
        return compile_with(cache=True)
    except RuntimeError:  # There is nowhere to write a cache.
        return compile_with(cache=False)


def helper(
    function: Callable[..., Any] | None = None,
    *,
    math: frozenset[str] = REORDER,
    allocates: bool = False,
) -> Any:
    """Compile a function that only kernels call. Unless it allocates, it counts no references."""
    if function is None:
        return partial(helper, math=math, allocates=allocates)
    return numba.njit(
        function, fastmath=set(math), no_cpython_wrapper=True, _nrt=allocates, **_SHARED
    )

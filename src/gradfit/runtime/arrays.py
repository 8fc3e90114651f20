"""Names for the array types that pass between layers, and small tools for any array."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Codes = NDArray[np.int32]  # Each row has the number of its level.
Unsigned = NDArray[np.uint32]
Flags = NDArray[np.bool_]

# glibc gives freed memory back to the system once that passes twice the largest array yet freed,
# and a fit then spends up to a third of its time in page faults. Freeing an array of this many
# bytes, which is never touched, raises that limit. More would keep more memory from other programs.
REUSED_BYTES = 8_000_000
np.empty(REUSED_BYTES, np.uint8)
# An array of up to this many bytes leaves a GPU for pinned memory, which the GPU writes to
# directly. CuPy keeps that memory for the next array, so more would keep more from others.
PINNED_BYTES = 2**28


def aligned_zeros(*shape: int) -> Floats:
    """Return zeros that start on a cache line, so that no vector lies across two."""
    memory = np.zeros((size := math.prod(shape)) + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][:size].reshape(shape)


def distinct[T: np.integer](keys: NDArray[T]) -> NDArray[T]:
    """Do as `np.unique`, whose hash table is many times slower than a sort."""
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


def is_on_gpu(values: object) -> bool:
    """Recognise a CuPy array without importing CuPy."""
    return isinstance(values, getattr(sys.modules.get("cupy"), "ndarray", ()))


def on_host(values: Any) -> Any:
    if not is_on_gpu(values):
        return values
    import cupyx

    is_pinned = 0 < values.nbytes <= PINNED_BYTES
    return values.get(out=cupyx.empty_pinned(values.shape, values.dtype) if is_pinned else None)

"""Names for the array types that pass between layers, and where an array lives."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Codes = NDArray[np.int32]  # Each row has the number of its level.
Unsigned = NDArray[np.uint32]
Flags = NDArray[np.bool_]


def is_on_gpu(values: object) -> bool:
    """Recognise a CuPy array without importing CuPy."""
    return isinstance(values, getattr(sys.modules.get("cupy"), "ndarray", ()))


def on_host(values: Any) -> Any:
    return values.get() if is_on_gpu(values) else values

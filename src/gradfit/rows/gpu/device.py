"""Reaching a GPU, and the errors when there is none or it is full."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

from gradfit.errors import GradfitError, OptionError
from gradfit.runtime.arrays import Floats, Indices

if TYPE_CHECKING:
    import cupy


def gpu_number(device: str) -> int:
    """Return the number in a name such as "cuda:1". The plain "cuda" means the current GPU."""
    try:
        import cupy
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        reason = (
            ". In a clone of gradfit, run: pip install '.[gpu]'"
            if is_absent
            else f", which is installed but did not load: {error}"
        )
        raise OptionError(f"device={device!r} needs CuPy{reason}") from None
    try:
        count, current = cupy.cuda.runtime.getDeviceCount(), cupy.cuda.runtime.getDevice()
    except RuntimeError as error:
        raise OptionError(
            f"device={device!r} needs an NVIDIA GPU, and none works: {error}"
        ) from None
    number = int(device.partition(":")[2] or current)
    if number >= count:
        raise OptionError(f"There is no {device}: the GPUs are numbered from 0 to {count - 1}.")
    return number


@contextmanager
def on_gpu(number: int) -> Iterator[ModuleType]:
    """Yield CuPy, with this GPU as its current one."""
    import cupy

    with cupy.cuda.Device(number):
        try:
            yield cupy
        except cupy.cuda.memory.OutOfMemoryError as error:
            traceback.clear_frames(error.__traceback__)  # The frames hold the GPU's arrays.
            cupy.get_default_memory_pool().free_all_blocks()
            raise GradfitError(
                f"GPU {number} has too little memory: {error} Use float32, fewer rows, or the CPU."
            ) from None


def gpu_row_sums(X: cupy.ndarray) -> Floats:
    with on_gpu(X.device.id):
        return X.sum(axis=1).get()


def doubles_on_gpu(X: cupy.ndarray) -> cupy.ndarray:
    with on_gpu(X.device.id):
        return X.astype(float)


def take_on_gpu(X: cupy.ndarray, rows: Indices) -> cupy.ndarray:
    with on_gpu(X.device.id) as library:
        return X[library.asarray(rows)]

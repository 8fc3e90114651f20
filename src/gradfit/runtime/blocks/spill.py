"""Objects that are mostly arrays, put aside on a disk.

The file is opened for its owner alone and has no name, so the system removes it however the process
ends. Nobody else can write to it, which is what makes unpickling from it safe.
"""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from gradfit.errors import GradfitError

# Arrays start on a cache line.
ALIGNMENT = 64


def parts_of(value: object) -> list[memoryview]:
    """Return the pickle of an object, and then the memory of its arrays, which is not copied."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return [memoryview(rest), *(buffer.raw() for buffer in buffers)]


class Spill:
    """A temporary file of objects. The first `allowance` bytes of them stay in memory."""

    def __init__(self, allowance: float) -> None:
        self._allowance, self._lock = allowance, threading.Lock()
        self._file: IO[bytes] | None = None
        self.size, self._fault = 0, ""

    def put[Value](self, value: Value) -> Callable[[], Value]:
        """Store a value, and return the function that gives it back, with read-only arrays."""
        parts = parts_of(value)
        with self._lock:
            self._allowance -= sum(map(len, parts))
            if self._allowance >= 0:
                return lambda: value
            try:
                return self._write(parts)
            except OSError as error:
                self._fault = error.strerror or str(error)
                if self._file:
                    self._file.close()
                raise GradfitError(
                    f"The rows cannot be put aside in {tempfile.gettempdir()}: "
                    f"{self._fault}, after {self.size / 1e6:,.0f} MB. They take 8 "
                    "bytes for each value. Set TMPDIR to a folder with more room."
                ) from None

    def _write(self, parts: list[memoryview]) -> Callable[[], Any]:
        if self._fault:  # Another thread has met it already.
            raise OSError(self._fault)
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="gradfit-", buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start, places = self.size + -self.size % mmap.ALLOCATIONGRANULARITY, []
        end = start
        for part in parts:
            end = self._file.seek(end + -end % ALIGNMENT)
            places.append(slice(end - start, end - start + len(part)))
            while len(part):
                part = part[(written := self._file.write(part)) :]
                end = self.size = end + written
        return partial(self._read, self._file.fileno(), start, self.size - start, places)

    def _read(self, file: int, start: int, size: int, places: list[slice]) -> object:
        # The pages leave this process's memory when the last of the arrays goes.
        mapped = mmap.mmap(file, size, access=mmap.ACCESS_READ, offset=start)
        rest, *buffers = (memoryview(mapped)[place] for place in places)
        return pickle.loads(rest, buffers=buffers)
